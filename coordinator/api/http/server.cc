#include "coordinator/api/http/server.h"

#include <thread>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "boost/asio/io_context.hpp"
#include "boost/asio/steady_timer.hpp"
#include "coordinator/api/http/connection.h"

namespace weft::http {

class Server::Listener {
 public:
  absl::StatusOr<Address> Listen(const Address& address, const Tls& tls, Handlers handlers) {
    WEFT_ASSIGN_OR_RETURN(tls_, MakeTlsContext(tls));
    using Tcp = boost::asio::ip::tcp;
    try {
      const auto endpoints = Tcp::resolver(io_).resolve(address.host, std::to_string(address.port));
      acceptor_ = Tcp::acceptor(io_, *endpoints.begin());
    } catch (const boost::system::system_error& error) {
      return Unavailable("cannot listen for HTTP on {}: {} (see --http)", address.ToString(),
                         error.code().message());
    }
    const Address bound = {address.host, acceptor_.local_endpoint().port()};
    handlers_ = std::move(handlers);
    Accept();
    thread_ = std::jthread([this] { io_.run(); });
    return bound;
  }

  void Stop() {
    io_.stop();
    thread_ = {};
  }

 private:
  void Accept() {
    acceptor_.async_accept([this](boost::system::error_code error, Socket socket) {
      if (!error) {
        Converse(std::move(socket), tls_.get(), handlers_);
        return Accept();
      }
      // Most likely there are no file descriptors left. New clients wait in the backlog.
      LogWarning("cannot accept an HTTP connection: {}", error.message());
      pause_.expires_after(std::chrono::seconds(1));
      pause_.async_wait([this](boost::system::error_code) { Accept(); });
    });
  }

  Handlers handlers_;
  std::unique_ptr<TlsContext> tls_;
  boost::asio::io_context io_;
  boost::asio::ip::tcp::acceptor acceptor_{io_};
  boost::asio::steady_timer pause_{io_};
  std::jthread thread_;
};

Server::Server() : listener_(std::make_unique<Listener>()) {}
Server::~Server() { Stop(); }

absl::StatusOr<Address> Server::Listen(const Address& address, const Tls& tls, Handlers handlers) {
  return listener_->Listen(address, tls, std::move(handlers));
}

void Server::Stop() { listener_->Stop(); }

}  // namespace weft::http
