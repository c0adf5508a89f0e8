// Which worker holds which layers and experts, planned in bytes and seconds.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/footprint.h"
#include "model/spec.h"
namespace weft {

namespace v1 {
class ClusterStatus;
}

// How fast a processor runs a model's matrix products. Zero stands for what is usual for its kind.
struct Speed {
  double multiply_adds_per_second = 0;  // With many tokens.
  double bytes_per_second = 0;          // Of weights, with one token.
};

struct Capacity {
  std::string name;
  int64_t memory_bytes = 0;
  Processor processor;
  std::string host;
  Speed speed;

  // A GPU's only: its room for experts in host memory, its CPU, and how fast it reads from there.
  int64_t host_memory_bytes = 0;
  Speed host_speed;
  double bus_bytes_per_second = 0;
};

struct LinkSpeed {
  double latency_seconds = 0;  // One way.
  double bytes_per_second = 0;
};

// gRPC links, by their ends' hosts, the lesser name first. Usual figures stand in for missing ones.
using LinkSpeeds = std::map<std::pair<std::string, std::string>, LinkSpeed>;

// A stage with expert workers computes one step while another waits for them.
inline constexpr int kGroupLanes = 2;

enum class Split { kAuto, kLayers, kExperts, kBoth };

// An entry of a plan file. The planner decides what it leaves out.
struct PlannedWorker {
  struct Share {
    std::optional<int> first;
    int count = 0;
    std::optional<int> on_host;
  };

  std::string name;
  int layers = 0;              // With none, it is an expert worker of the last entry that has some.
  std::optional<int> experts;  // In all its stage's layers together.
  std::vector<Share> shares;   // For each of those layers, or one for all of them.
};

// Zero and empty leave a choice to the planner.
struct PlacementOptions {
  int64_t context_tokens = 0;  // For one request. By default, the model's or as much as fits.
  int64_t kv_tokens = 0;       // For all requests together.
  int step_tokens = 0;
  int steps_in_flight = 0;
  int max_sequences = 64;
  Split split = Split::kAuto;
  HostExperts host_experts = HostExperts::kCpu;
  bool nccl = true;  // Between GPUs.
  // The user's own, which fits only the workers that it was made for.
  std::vector<PlannedWorker> plan;
  // One whose weights the workers may have at hand. It is taken if it still suits them.
  std::vector<PlannedWorker> previous;

  bool has_plan() const { return !plan.empty(); }
  void DropPlan() { plan = previous = {}; }
};

// In tokens a second, for what `weft bench` calls pp512 and tg128.
struct Prediction {
  double prefill = 0;
  double decode = 0;
  // The parts of a decode step's time that each token of a draft adds, and that any draft does.
  double draft_token_cost = 0;
  double draft_start_cost = 0;
};

// A worker's part. A stage is the owner of some layers, which holds their caches and all of them
// but the experts, and any number of expert workers. Together they hold each of its experts once.
struct Shard {
  LayerRange layers;  // Its stage's.
  int64_t weight_bytes = 0;
  int64_t cache_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t host_bytes = 0;  // A GPU's experts in host memory, and their scratch.
  int worker = 0;          // Its index among the capacities.
  bool owns_layers = true;
  std::vector<ExpertShare> experts;  // For each of the layers, or none for a dense model.
  Prediction prediction;             // An owner's, for its stage alone.

  int64_t bytes() const { return weight_bytes + cache_bytes + scratch_bytes; }
};

struct Placement {
  // One for each worker: by stage, each owner before its expert workers.
  std::vector<Shard> shards;
  StepLimits limits;
  int64_t context_tokens = 0;
  Prediction prediction;
  // What the planner minimizes: the slowest stage's time for each request on a busy server.
  double request_seconds = 0;

  // Fills in the plan's fields. The first workers of `status` are those of the shards, in order.
  void Describe(v1::ClusterStatus& status) const;
};

// Gives every worker a share, so that the slowest stage is as fast as it can be. If nothing fits,
// the error has the shortfall of the plan that comes closest, and says what would fit.
absl::StatusOr<Placement> PlanPlacement(const ModelSpec& spec, std::span<const Capacity> workers,
                                        const PlacementOptions& options,
                                        const LinkSpeeds& links = {});

// The same, but without the work of explaining a failure.
std::optional<Placement> TryPlacement(const ModelSpec& spec, std::span<const Capacity> workers,
                                      const PlacementOptions& options, const LinkSpeeds& links);

}  // namespace weft
