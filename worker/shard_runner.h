#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "base/mailbox.h"
#include "weft/internal/control.pb.h"
#include "worker/device/device.h"
#include "worker/link/link.h"
#include "worker/shard_links.h"
#include "worker/shard_progress.h"
#include "worker/weights/checked_model.h"
#include "worker/weights/weight_shelf.h"

namespace weft {

// What a worker keeps from one epoch to the next: its device's weights, and those of the experts
// that a GPU's host computes.
struct Shelves {
  std::optional<WeightShelf> device;
  std::optional<WeightShelf> host;
};

// A worker's part in one epoch, on a thread of its own: link up, load the shard, and run steps or
// serve experts until a fault or its destruction, which frees all but the weights. Thread-safe.
class ShardRunner {
 public:
  // Takes Loaded, results and at most one Fault, on the runner's thread. It must not block.
  using Report = std::function<void(internal::WorkerMessage)>;

  // The references must outlive the runner, which has `device`, `model` and `shelves` to itself.
  // `nccl_host` is NcclLinkOptions::local_host.
  ShardRunner(internal::Assignment assignment, Device& device, CheckedModel& model,
              Shelves& shelves, LinkFactory& links, std::string nccl_host, Report report);
  ~ShardRunner();

  void Enqueue(internal::StepPlan plan) { plans_.Push(std::move(plan)); }
  internal::Heartbeat Heartbeat();
  Duration timeout() const { return timeout_; }

 private:
  struct Shard;

  void Main();
  void ReportFault(const absl::Status& cause);
  absl::Status Run(Shard& shard);
  absl::Status UpgradeLinks(Shard& shard, internal::Loaded& loaded);
  absl::Status ClearShelves(const ShardOptions& options);
  absl::Status Load(Shard& shard);
  absl::Status RunSteps(Shard& shard);
  absl::Status ServeExperts(Shard& shard);
  absl::Status CheckNotStopped() const;

  const internal::Assignment assignment_;
  const Duration timeout_;  // For a peer, in a step.
  Device& device_;
  CheckedModel& model_;
  Shelves& shelves_;
  const std::string nccl_host_;
  const Report report_;

  ShardLinks links_;
  Mailbox<internal::StepPlan> plans_;
  internal::Fault::Phase phase_ = internal::Fault::PHASE_LOADING;  // Unless a link is at fault.
  std::atomic<bool> stopped_ = false;
  ShardProgress progress_;
  std::thread thread_;
};

}  // namespace weft
