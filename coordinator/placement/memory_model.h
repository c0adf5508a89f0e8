#pragma once

#include <cstdint>
#include <vector>

#include "coordinator/placement/hardware.h"
#include "coordinator/placement/layout.h"

namespace weft::planning {

// What a plan must leave room for, and where.
struct Demand {
  int pages = 0;
  bool use_hosts = true;  // Whether GPUs may keep experts in host memory.
};

// The figures of model/footprint.h for any stage, in constant time. A `member` is an index into the
// stage's workers.
class MemoryModel {
 public:
  MemoryModel(const ModelSpec& spec, const Hardware& hardware, HostExperts host_experts,
              const StepLimits& limits);

  void set_demand(Demand demand);

  int layers() const { return spec_.layer_count(); }
  int experts() const { return experts_; }  // In a layer that has any.
  // In one expert of each of the layers.
  const LayerSums<int64_t>& expert_bytes() const { return expert_bytes_; }
  int CountExperts(LayerRange layers) const { return experts_ * expert_layers_[layers]; }
  int64_t smallest_expert() const { return smallest_expert_; }
  // As much of `room` as experts are sure to fill, whatever their order.
  int64_t Fillable(int64_t room) const;

  // Of the layers, on however many workers: weights and cache.
  int64_t Bytes(LayerRange layers) const;
  // The most of those that the worker could hold in any stage.
  int64_t MostBytes(int worker) const;

  // For experts. It is negative if the rest does not fit.
  int64_t Room(const Group& group, int member, LayerRange layers) const;
  int64_t HostRoom(int worker) const { return demand_.use_hosts ? host_rooms_[worker] : 0; }

  // Of a member's experts.
  struct Held {
    int64_t device = 0;
    int64_t host = 0;
  };
  Held HeldBytes(const StagePlan& stage, int member) const;
  int64_t Shortfall(const StagePlan& stage) const;
  Shard MakeShard(const StagePlan& stage, int member) const;

 private:
  int64_t OwnWeights(LayerRange layers) const;
  int64_t Cache(LayerRange layers) const {
    return demand_.pages * page_bytes_[layers] + trail_pages_ * trail_page_bytes_[layers];
  }
  int64_t Scratch(const Group& group, int member, LayerRange layers) const;
  int64_t HostBytes(int worker, int64_t expert_bytes) const;

  const ModelSpec& spec_;
  const Hardware& hardware_;
  const StepLimits limits_;
  const int experts_;
  const int host_copies_;
  const int64_t head_bytes_;
  Demand demand_;
  int trail_pages_ = 0;
  LayerSums<int64_t> weight_bytes_;
  LayerSums<int64_t> page_bytes_;
  LayerSums<int64_t> trail_page_bytes_;
  LayerSums<int64_t> expert_bytes_;
  LayerSums<int> expert_layers_;
  int64_t smallest_expert_ = 0;
  int64_t largest_expert_ = 0;
  // For each worker.
  std::vector<int64_t> host_scratch_;
  std::vector<int64_t> host_rooms_;
  mutable std::vector<std::vector<int64_t>> scratch_;  // By its duties, and 0 until asked for.
};

}  // namespace weft::planning
