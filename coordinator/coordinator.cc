#include "coordinator/coordinator.h"

#include <atomic>
#include <mutex>
#include <thread>

#include "base/log.h"
#include "base/status.h"
#include "base/stop.h"
#include "coordinator/api/grpc_services.h"
#include "coordinator/api/http/routes.h"
#include "coordinator/api/http/server.h"
#include "coordinator/jobs/jobs.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/impl/service_type.h"
#include "proto/rpc.h"

namespace weft {
namespace {

constexpr Duration kTickInterval = std::chrono::milliseconds(100);
// For clients to be told why their requests failed.
constexpr Duration kTimeForLastWords = std::chrono::seconds(1);
// For a heartbeat from every worker.
constexpr Duration kTimeForLastSpans = std::chrono::milliseconds(600);
// Above the limit on a prompt, so that passing that one gets a message of Weft's own.
constexpr int kMostRequestBytes = 64 << 20;

class ListeningCoordinator final : public Coordinator {
 public:
  ListeningCoordinator(std::unique_ptr<ServedModel> model, std::unique_ptr<jobs::Store> store,
                       std::unique_ptr<Timeline> timeline, std::unique_ptr<DraftSource> draft_model,
                       const CoordinatorOptions& options)
      : model_(std::move(model)),
        store_(std::move(store)),
        timeline_(std::move(timeline)),
        gate_(options.max_queued + options.cluster.placement.max_sequences),
        engine_(model_->spec(), Welcome(), options.cluster, options.max_queued,
                {options.draft_tokens, std::move(draft_model)},
                [this](bool serving) {
                  has_served_ = true;
                  SetHealth(serving);
                }),
        ticker_([this](const std::stop_token& stop) {
          while (SleepUnlessStopped(kTickInterval, stop)) {
            engine_.Tick();
            if (timeline_) timeline_->WriteOwnSpans();
          }
        }) {
    // With twice as many as can run, the next are always ready.
    const int window = 2 * options.cluster.placement.max_sequences;
    if (store_) jobs_.emplace(*store_, *model_, engine_, generator_, window);
  }

  ~ListeningCoordinator() override {
    ListeningCoordinator::Stop();
    const Time deadline = Clock::now() + kTimeForLastWords;
    while (gate_.open_requests() > 0 && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    http_.Stop();
    if (grpc_.server) grpc_.Stop();
    background_.Stop();
  }

  absl::Status Listen(const CoordinatorOptions& options) {
    const auto api = [&](const Access& access) {
      return ApiContext{*model_,         engine_,  gate_,
                        generator_,      metrics_, jobs_ ? &*jobs_ : nullptr,
                        timeline_.get(), access};
    };
    if (options.http) {
      WEFT_ASSIGN_OR_RETURN(http_access_, Access::ForHttp(*options.http, options.security));
      WEFT_ASSIGN_OR_RETURN(http_address_,
                            http_.Listen(*options.http, options.security.tls,
                                         http::MakeRoutes(api(*http_access_), background_)));
    }
    WEFT_ASSIGN_OR_RETURN(grpc_access_, Access::ForGrpc(options.grpc, options.security));
    services_ = MakeGrpcServices(api(*grpc_access_));
    std::vector<grpc::Service*> services;
    for (const auto& service : services_) services.push_back(service.get());
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    // Workers can join before StartServer returns, and their news must come after this.
    const std::lock_guard lock(health_mutex_);
    WEFT_ASSIGN_OR_RETURN(grpc_, StartServer({.address = options.grpc,
                                              .tls = options.security.tls,
                                              .admits_clients = true,
                                              .max_request_bytes = kMostRequestBytes,
                                              .health = true},
                                             services));
    PublishHealth(false);
    return absl::OkStatus();
  }

  Address address() const override { return grpc_.address; }
  std::optional<Address> http_address() const override { return http_address_; }
  v1::ClusterStatus Status() const override { return engine_.Status(); }
  bool has_served() const override { return has_served_; }
  int open_requests() const override { return gate_.open_requests(); }

  void Drain() override {
    gate_.Close();
    SetHealth(false);
    if (jobs_) jobs_->Stop();
  }

  void Stop() override {
    gate_.Close();
    if (jobs_) jobs_->Stop();
    if (timeline_)
      std::call_once(is_traced_, [] { std::this_thread::sleep_for(kTimeForLastSpans); });
    engine_.Stop(gate_.status());
  }

 private:
  internal::Welcome Welcome() const {
    internal::Welcome welcome = model_->welcome();
    welcome.set_trace(timeline_ != nullptr);
    return welcome;
  }

  void SetHealth(bool serving) {
    const std::lock_guard lock(health_mutex_);
    PublishHealth(serving && gate_.status().ok());
  }

  void PublishHealth(bool serving) const {
    for (const char* service : {"", "weft.v1.Inference"}) {
      grpc_.server->GetHealthCheckService()->SetServingStatus(service, serving);
    }
  }

  // Each of these may hold on to parts of those above it until it is destroyed.
  const std::unique_ptr<ServedModel> model_;
  const std::unique_ptr<jobs::Store> store_;
  const std::unique_ptr<Timeline> timeline_;
  std::once_flag is_traced_;
  std::optional<Access> grpc_access_;
  std::optional<Access> http_access_;
  Metrics metrics_;
  Gate gate_;
  http::Server http_;
  std::optional<Address> http_address_;
  http::Background background_;
  std::mutex health_mutex_;
  std::atomic<bool> has_served_ = false;
  Engine engine_;
  Generator generator_{*model_, engine_, metrics_};
  std::optional<jobs::Jobs> jobs_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  RunningServer grpc_;
  std::jthread ticker_;
};

}  // namespace

absl::Status CheckExposure(const CoordinatorOptions& options) {
  if (options.http) WEFT_RETURN_IF_ERROR(Access::ForHttp(*options.http, options.security).status());
  return Access::ForGrpc(options.grpc, options.security).status();
}

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(
    const CoordinatorOptions& options, std::unique_ptr<DraftSource> draft_model) {
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<ServedModel> model, ServedModel::Open(options.model));
  if (const int64_t context = options.cluster.placement.context_tokens;
      context > model->spec().max_context) {
    LogWarning("a context of {} tokens is more than the {} that the model was made for", context,
               model->spec().max_context);
  }
  std::unique_ptr<jobs::Store> store;
  if (!options.state_folder.empty()) {
    WEFT_ASSIGN_OR_RETURN(store, jobs::Store::Open(options.state_folder));
  }
  std::unique_ptr<Timeline> timeline;
  if (!options.trace_file.empty()) {
    WEFT_ASSIGN_OR_RETURN(timeline, Timeline::Create(options.trace_file));
  }
  auto coordinator = std::make_unique<ListeningCoordinator>(
      std::move(model), std::move(store), std::move(timeline), std::move(draft_model), options);
  WEFT_RETURN_IF_ERROR(coordinator->Listen(options));
  return coordinator;
}

}  // namespace weft
