// Channels and servers with Weft's settings, and statuses between gRPC and Abseil.
#pragma once

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "grpcpp/channel.h"
#include "grpcpp/server.h"
#include "grpcpp/server_context.h"
#include "proto/address.h"
#include "proto/tls.h"

namespace weft {

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

// A connection of its own, with no limit on message size, that notices a silent peer.
std::shared_ptr<grpc::Channel> OpenChannel(const Remote& server);

inline constexpr char kLinkKeyHeader[] = "weft-link-key";

// Empty if the call has none.
std::string HeaderOf(const grpc::ServerContext& context, const char* name);
Caller CallerOf(const grpc::ServerContext& context);

struct ServerSettings {
  Address address;  // Port 0 picks a free one.
  Tls tls;
  bool admits_clients = false;  // Otherwise, under TLS, only nodes can even connect.
  int max_request_bytes = -1;   // Or no limit.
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
