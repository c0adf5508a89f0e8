#include "tools/weft/local_cluster.h"

#include <algorithm>

#include "base/atomic_file.h"
#include "base/host.h"
#include "base/log.h"
#include "base/stop.h"
#include "nlohmann/json.hpp"
#include "tools/weft/draft.h"
#include "tools/weft/io.h"
#include "tools/weft/models/resolve.h"
#include "tools/weft/report.h"

namespace weft {
namespace {

constexpr int64_t kMostDraftContext = 8192;

struct LoadState {
  std::string activity = "loading";
  int64_t total = 0;
  int64_t done = 0;
};

// A worker fetches all that it lacks before it loads anything, and the bar follows the fetching for
// as long as any worker is at it. Only a worker knows what its cache has, so that bar may end
// early.
LoadState LoadStateOf(const v1::ClusterStatus& status) {
  LoadState loading;
  int64_t at_hand = 0;
  bool fetching = false;
  for (const v1::Worker& worker : status.workers()) {
    const uint64_t share = worker.weight_bytes() + worker.host_bytes();
    const bool has_begun = worker.loaded_bytes() > 0;
    fetching |= worker.fetched_bytes() > 0 && !has_begun;
    at_hand += static_cast<int64_t>(has_begun ? share : std::min(worker.fetched_bytes(), share));
    loading.total += static_cast<int64_t>(share);
    loading.done += static_cast<int64_t>(worker.loaded_bytes());
  }
  if (status.state() == v1::ClusterStatus::STATE_SERVING) {
    loading.done = loading.total;
  } else if (fetching) {
    return {"workers fetching", loading.total, at_hand};
  }
  return loading;
}

// It comes before the local workers, so that they plan around its weights.
absl::StatusOr<std::unique_ptr<DraftSource>> LoadDraftModel(const ClusterFlags& flags,
                                                            const std::string& served_path) {
  if (flags.draft_model.empty()) {
    if (flags.draft_device != "cpu") return InvalidArgument("--draft-device needs --draft");
    return nullptr;
  }
  if (flags.coordinator.draft_tokens == 0) {
    return InvalidArgument("--draft is of no use with --draft-tokens 0");
  }
  WEFT_ASSIGN_OR_RETURN(const std::string path, ResolveModel(flags.draft_model, AvailableCores()));
  const int64_t context = flags.coordinator.cluster.placement.context_tokens;
  return LoadDraftSource(path, served_path,
                         {.name = flags.draft_device, .threads = AvailableCores()},
                         context == 0 ? kMostDraftContext : std::min(context, kMostDraftContext));
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(const ClusterFlags& flags) {
  CoordinatorOptions options = flags.coordinator;
  WEFT_ASSIGN_OR_RETURN(options.security, flags.security.ForServer());
  options.cluster.links.encrypts = options.security.tls.enabled();
  WEFT_RETURN_IF_ERROR(CheckExposure(options));
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> devices, AssignDevices(flags.local_workers));
  WEFT_ASSIGN_OR_RETURN(options.model.path, flags.ResolvedModel());
  options.cluster.expected_workers += static_cast<int>(devices.size());

  WEFT_ASSIGN_OR_RETURN(auto draft_model, LoadDraftModel(flags, options.model.path));

  std::unique_ptr<LocalCluster> cluster(new LocalCluster(options));
  options.cluster.placement.previous = cluster->kept_plan_.Read();
  if (flags.local_workers.devices == LocalDevices::kAuto && !devices.empty() &&
      devices[0] != "cpu") {
    cluster->advice_ = " (local workers took the GPUs; --device cpu keeps them on the CPU)";
  }
  WEFT_ASSIGN_OR_RETURN(cluster->coordinator_, Coordinator::Start(options, std::move(draft_model)));
  WEFT_RETURN_IF_ERROR(cluster->Announce(flags.address_file, options.security.tls.enabled()));
  WEFT_RETURN_IF_ERROR(cluster->workers_.Start(flags.local_workers, devices, cluster->address(),
                                               flags.security.WorkerArguments()));
  return cluster;
}

absl::Status LocalCluster::Announce(const std::string& address_file, bool has_tls) const {
  nlohmann::json addresses = {{"grpc", address().ToString()}};
  LogInfo("listening on {}", address().ToString());
  if (const std::optional<Address> http = coordinator_->http_address()) {
    addresses["http"] = http->ToString();
    LogInfo("OpenAI's API is at {0}://{1}/v1, and a status page at {0}://{1}/",
            has_tls ? "https" : "http", http->ToString());
  }
  if (address_file.empty()) return absl::OkStatus();
  return WriteFileAtomically(address_file, addresses.dump() + "\n");
}

LocalCluster::~LocalCluster() {
  if (coordinator_) coordinator_->Stop();
}

absl::Status LocalCluster::Poll() {
  // A worker's exit is looked at first and reported last: the coordinator may know its cause.
  absl::Status workers = workers_.Reap();
  const v1::ClusterStatus status = Show();
  if (status.state() == v1::ClusterStatus::STATE_STOPPED) {
    return Unavailable("{}{}", status.detail(), has_served() ? "" : advice_);
  }
  if (!has_served()) return workers;
  if (!workers.ok()) LogError("{}", Message(workers));
  return absl::OkStatus();
}

absl::Status LocalCluster::AwaitServing(const std::stop_token& stop) {
  for (bool is_last = false; !is_last;) {
    is_last = has_served() || !SleepUnlessStopped(std::chrono::milliseconds(20), stop);
    WEFT_RETURN_IF_ERROR(Poll());
  }
  return absl::OkStatus();
}

absl::Status LocalCluster::Watch(const std::stop_token& stop) {
  while (SleepUnlessStopped(std::chrono::milliseconds(200), stop)) WEFT_RETURN_IF_ERROR(Poll());
  return absl::OkStatus();
}

void LocalCluster::Drain(Duration timeout, const std::stop_token& stop) {
  coordinator_->Drain();
  if (const int open = coordinator_->open_requests(); open > 0) {
    LogInfo("waiting up to {} s for open requests: {}", ToSeconds(timeout), open);
  }
  const Time deadline = Clock::now() + timeout;
  while (coordinator_->open_requests() > 0 && Clock::now() < deadline) {
    if (!SleepUnlessStopped(std::chrono::milliseconds(20), stop)) return;
  }
}

v1::ClusterStatus LocalCluster::Show() {
  v1::ClusterStatus status = coordinator_->Status();
  kept_plan_.Update(status);
  if (CurrentLogLevel() > LogLevel::kInfo) return status;
  const LoadState load = LoadStateOf(status);
  if (load.total > 0 && std::exchange(shown_epoch_, status.epoch()) != status.epoch()) {
    loading_.reset();
    PrintAside(FormatPlacement(status));
    loading_.emplace(load.activity, load.total);
  } else if (loading_ && load.activity != shown_activity_) {
    loading_.emplace(load.activity, load.total);
  }
  shown_activity_ = load.activity;
  if (loading_) loading_->Update(load.done);
  if (status.state() != v1::ClusterStatus::STATE_LOADING) loading_.reset();
  if (status.state() == v1::ClusterStatus::STATE_WAITING &&
      std::exchange(shown_detail_, status.detail()) != status.detail()) {
    LogInfo("waiting: {}", status.detail());
  }
  return status;
}

}  // namespace weft
