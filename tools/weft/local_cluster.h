#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "base/progress.h"
#include "coordinator/coordinator.h"
#include "tools/weft/cluster_flags.h"
#include "tools/weft/kept_plan.h"
#include "tools/weft/local_workers.h"

namespace weft {

// A coordinator in this process, with its local workers. Use it from the main thread.
class LocalCluster {
 public:
  // Resolves the model, listens and starts the workers.
  static absl::StatusOr<std::unique_ptr<LocalCluster>> Start(const ClusterFlags& flags);
  ~LocalCluster();

  Address address() const { return coordinator_->address(); }
  bool has_served() const { return coordinator_->has_served(); }

  // Shows the plan, the progress of loading and what has changed. It fails if the first start has,
  // or if the cluster has given up.
  absl::Status Poll();
  // Polls until requests can be served, or `stop` is requested.
  absl::Status AwaitServing(const std::stop_token& stop = {});
  // Polls until `stop` is requested.
  absl::Status Watch(const std::stop_token& stop);
  // Refuses new requests, and waits for the open ones until the time is up or `stop` is requested.
  void Drain(Duration timeout, const std::stop_token& stop);

 private:
  explicit LocalCluster(const CoordinatorOptions& options) : kept_plan_(options) {}

  absl::Status Announce(const std::string& address_file, bool has_tls) const;
  v1::ClusterStatus Show();

  KeptPlan kept_plan_;
  std::unique_ptr<Coordinator> coordinator_;
  LocalWorkers workers_;
  uint64_t shown_epoch_ = 0;
  std::string shown_detail_;
  std::string advice_;  // For a start that fails.
  std::string shown_activity_;
  std::optional<Progress> loading_;
};

}  // namespace weft
