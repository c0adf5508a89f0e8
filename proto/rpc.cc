#include "proto/rpc.h"

#include <algorithm>
#include <chrono>

#include "base/status.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/server_builder.h"

namespace weft {
namespace {

// A peer that answers no ping for this long is gone. Workers' leases run out much sooner; pings are
// for the other direction, and for cleaning up.
constexpr int kPingIntervalMilliseconds = 5000;
constexpr int kPingTimeoutMilliseconds = 15000;
// Clients are other people's programs, and get more time.
constexpr int kClientPingMilliseconds = 120000;

std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const ServerSettings& settings) {
  if (!settings.tls.enabled()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      settings.admits_clients ? GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY
                              : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = settings.tls.authority;
  options.pem_key_cert_pairs.push_back({settings.tls.key, settings.tls.certificate});
  return grpc::SslServerCredentials(options);
}

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  // The message travels in a header, and clients drop a call whose headers pass 8 KiB.
  constexpr size_t kLongestMessage = 2000;
  return {static_cast<grpc::StatusCode>(status.code()), Message(status).substr(0, kLongestMessage)};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

std::shared_ptr<grpc::Channel> OpenChannel(const Remote& server) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Clusters often set http_proxy for downloads, and it must not capture traffic between nodes.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A shared connection would also share its back-off after a failure.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  const Tls& tls = server.tls;
  if (tls.is_node()) arguments.SetSslTargetNameOverride(kNodeName);
  return grpc::CreateCustomChannel(
      "dns:///" + server.address.ToString(),
      tls.enabled() ? grpc::SslCredentials({tls.authority, tls.key, tls.certificate})
                    : grpc::InsecureChannelCredentials(),
      arguments);
}

std::string HeaderOf(const grpc::ServerContext& context, const char* name) {
  const auto header = context.client_metadata().find(name);
  if (header == context.client_metadata().end()) return "";
  return {header->second.begin(), header->second.end()};
}

// A peer has names only if the CA has vouched for them.
Caller CallerOf(const grpc::ServerContext& context) {
  const std::vector<grpc::string_ref> names =
      context.auth_context()->FindPropertyValues(GRPC_X509_SAN_PROPERTY_NAME);
  return {.is_node = std::ranges::count(names, grpc::string_ref(kNodeName)) > 0,
          .authorization = HeaderOf(context, "authorization")};
}

void RunningServer::Stop() const {
  // A moment for the replies that are already on their way.
  server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
}

absl::StatusOr<RunningServer> StartServer(const ServerSettings& settings,
                                          std::span<grpc::Service* const> services) {
  grpc::EnableDefaultHealthCheckService(settings.health);
  grpc::ServerBuilder builder;
  RunningServer running = {.address = settings.address};
  builder.AddListeningPort(settings.address.ToString(), CredentialsOf(settings),
                           &running.address.port);
  builder.SetMaxReceiveMessageSize(settings.max_request_bytes);
  // By default a second server could bind the same port and silently take half the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A handler that is writing to a client which has vanished must not wait for ever.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kClientPingMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kClientPingMilliseconds);
  // Clients may ping as often as they like, with or without a call.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  for (grpc::Service* service : services) builder.RegisterService(service);
  running.server = builder.BuildAndStart();
  if (running.server == nullptr) {
    return Unavailable(
        "cannot listen on {}: the port is taken, or the address is not this machine's",
        settings.address.ToString());
  }
  return running;
}

}  // namespace weft
