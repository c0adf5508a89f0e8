#pragma once

#include <utility>  // Boost 1.74 needs it first.

#include "boost/asio/ip/tcp.hpp"
#include "coordinator/api/http/exchange.h"

namespace weft::http {

using Socket = boost::asio::ip::tcp::socket;

// Serves a client's requests one after the other, on the socket's executor, until it goes or has
// made no progress for a minute. The handlers must outlive that.
void Converse(Socket socket, const Handlers& handlers);

}  // namespace weft::http
