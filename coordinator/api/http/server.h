#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/api/http/exchange.h"
#include "proto/tls.h"

namespace weft::http {

// HTTP/1.1, with one thread for all connections. It must outlive its exchanges.
class Server {
 public:
  Server();
  ~Server();

  // Returns the address with its port filled in.
  absl::StatusOr<Address> Listen(const Address& address, const Tls& tls, Handlers handlers);
  // No handler is called after this.
  void Stop();

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace weft::http
