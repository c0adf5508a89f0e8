#pragma once

#include "coordinator/api/http/exchange.h"
#include "coordinator/api/http/wire.h"

namespace weft::http {

// Serves a client's requests one after the other, on the socket's executor, until it goes or has
// made no progress for a minute. The other arguments must outlive that.
void Converse(Socket socket, TlsContext* tls, const Handlers& handlers);

}  // namespace weft::http
