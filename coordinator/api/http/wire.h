#pragma once

#include <functional>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "proto/tls.h"

// Boost 1.74 needs <utility> first, which the headers above bring.
#include "boost/asio/ip/tcp.hpp"
#include "boost/asio/ssl.hpp"

namespace weft::http {

using Socket = boost::asio::ip::tcp::socket;
using TlsContext = boost::asio::ssl::context;

// Null for plain text.
absl::StatusOr<std::unique_ptr<TlsContext>> MakeTlsContext(const Tls& tls);

// A connection's bytes, under TLS or not. One read and one write may be under way.
class Wire {
 public:
  using Done = std::function<void(boost::system::error_code, size_t bytes)>;

  Wire(Socket socket, TlsContext* tls);

  // If the client speaks plain HTTP to TLS, it succeeds with `lacks_tls`, for an answer in kind.
  void ShakeHands(Done done);
  bool lacks_tls() const { return lacks_tls_; }

  void ReadSome(std::span<char> into, Done done);
  void WriteSome(std::span<const char> bytes, Done done);
  void EndWriting();
  void Close();

 private:
  Socket socket_;
  std::unique_ptr<boost::asio::ssl::stream<Socket&>> tls_;
  bool lacks_tls_ = false;
};

}  // namespace weft::http
