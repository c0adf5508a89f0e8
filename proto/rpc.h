// Channels and servers with Weft's settings, and statuses between gRPC and Abseil.
#pragma once

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "grpcpp/channel.h"
#include "grpcpp/server.h"
#include "proto/address.h"

namespace weft {

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

// A connection of its own, with no limit on message size, that notices a silent peer.
std::shared_ptr<grpc::Channel> OpenChannel(const Address& address);

struct ServerSettings {
  Address address;             // Port 0 picks a free one.
  int max_request_bytes = -1;  // Or no limit.
  bool health = false;
};

struct RunningServer {
  std::unique_ptr<grpc::Server> server;
  Address address;  // With the port that it got.

  // Cancels the calls that are still open, and waits for their handlers.
  void Stop() const;
};

absl::StatusOr<RunningServer> StartServer(const ServerSettings& settings,
                                          std::span<grpc::Service* const> services);

}  // namespace weft
