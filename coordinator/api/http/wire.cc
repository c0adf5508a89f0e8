#include "coordinator/api/http/wire.h"

#include <utility>

#include "base/status.h"

namespace weft::http {

absl::StatusOr<std::unique_ptr<TlsContext>> MakeTlsContext(const Tls& tls) {
  if (!tls.enabled()) return std::unique_ptr<TlsContext>();
  try {
    auto context = std::make_unique<TlsContext>(TlsContext::tls_server);
    SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_2_VERSION);
    context->use_certificate_chain(boost::asio::buffer(tls.certificate));
    context->use_private_key(boost::asio::buffer(tls.key), TlsContext::pem);
    return context;
  } catch (const boost::system::system_error& error) {
    return InvalidArgument("the node's certificate will not do for HTTPS: {}", error.what());
  }
}

Wire::Wire(Socket socket, TlsContext* tls) : socket_(std::move(socket)) {
  boost::system::error_code ignored;
  socket_.set_option(boost::asio::ip::tcp::no_delay(true), ignored);
  socket_.set_option(Socket::keep_alive(true), ignored);
  if (tls != nullptr) tls_ = std::make_unique<boost::asio::ssl::stream<Socket&>>(socket_, *tls);
}

void Wire::ShakeHands(Done done) {
  if (!tls_) return done({}, 0);
  tls_->async_handshake(boost::asio::ssl::stream_base::server,
                        [this, done = std::move(done)](boost::system::error_code error) {
                          lacks_tls_ = error.category() == boost::asio::error::get_ssl_category() &&
                                       ERR_GET_REASON(error.value()) == SSL_R_HTTP_REQUEST;
                          done(lacks_tls_ ? boost::system::error_code() : error, 0);
                        });
}

void Wire::ReadSome(std::span<char> into, Done done) {
  const auto buffer = boost::asio::buffer(into.data(), into.size());
  if (tls_ && !lacks_tls_) return tls_->async_read_some(buffer, std::move(done));
  socket_.async_read_some(buffer, std::move(done));
}

void Wire::WriteSome(std::span<const char> bytes, Done done) {
  const auto buffer = boost::asio::buffer(bytes.data(), bytes.size());
  if (tls_ && !lacks_tls_) return tls_->async_write_some(buffer, std::move(done));
  socket_.async_write_some(buffer, std::move(done));
}

void Wire::EndWriting() {
  boost::system::error_code ignored;
  socket_.shutdown(Socket::shutdown_send, ignored);
}

void Wire::Close() {
  boost::system::error_code ignored;
  socket_.close(ignored);
}

}  // namespace weft::http
