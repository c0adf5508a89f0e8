#include "coordinator/coordinator.h"

#include <mutex>
#include <thread>

#include "base/log.h"
#include "base/status.h"
#include "base/stop.h"
#include "coordinator/api/grpc_services.h"
#include "coordinator/engine.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/impl/service_type.h"
#include "proto/rpc.h"

namespace weft {
namespace {

constexpr Duration kTickInterval = std::chrono::milliseconds(100);
// Above the limit on a prompt, so that passing that one gets a message of Weft's own.
constexpr int kMostRequestBytes = 64 << 20;

class GrpcCoordinator final : public Coordinator {
 public:
  GrpcCoordinator(std::unique_ptr<ServedModel> model, const ClusterOptions& options)
      : model_(std::move(model)),
        engine_(model_->spec(), model_->welcome(), options,
                [this](bool serving) { SetHealth(serving); }),
        services_(MakeGrpcServices(*model_, engine_)),
        ticker_([this](const std::stop_token& stop) {
          while (SleepUnlessStopped(kTickInterval, stop)) engine_.Tick();
        }) {}

  ~GrpcCoordinator() override {
    GrpcCoordinator::Stop();
    if (server_.server) server_.Stop();
  }

  absl::Status Listen(const Address& address) {
    std::vector<grpc::Service*> services;
    for (const auto& service : services_) services.push_back(service.get());
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    // Workers can join before StartServer returns, and their news must come after this.
    const std::lock_guard lock(health_mutex_);
    WEFT_ASSIGN_OR_RETURN(
        server_,
        StartServer({.address = address, .max_request_bytes = kMostRequestBytes, .health = true},
                    services));
    PublishHealth(false);
    return absl::OkStatus();
  }

  Address address() const override { return server_.address; }
  v1::ClusterStatus Status() const override { return engine_.Status(); }
  void Stop() override { engine_.Stop(Unavailable("the server is shutting down")); }

 private:
  void SetHealth(bool serving) {
    const std::lock_guard lock(health_mutex_);
    PublishHealth(serving);
  }

  void PublishHealth(bool serving) const {
    for (const char* service : {"", "weft.v1.Inference"}) {
      server_.server->GetHealthCheckService()->SetServingStatus(service, serving);
    }
  }

  const std::unique_ptr<ServedModel> model_;
  std::mutex health_mutex_;
  Engine engine_;
  const std::vector<std::unique_ptr<grpc::Service>> services_;
  RunningServer server_;
  std::jthread ticker_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(const CoordinatorOptions& options) {
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<ServedModel> model, ServedModel::Open(options.model));
  if (const int64_t context = options.cluster.placement.context_tokens;
      context > model->spec().max_context) {
    LogWarning("a context of {} tokens is more than the {} that the model was made for", context,
               model->spec().max_context);
  }
  auto coordinator = std::make_unique<GrpcCoordinator>(std::move(model), options.cluster);
  WEFT_RETURN_IF_ERROR(coordinator->Listen(options.grpc));
  return coordinator;
}

}  // namespace weft
