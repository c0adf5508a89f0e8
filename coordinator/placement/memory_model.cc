#include "coordinator/placement/memory_model.h"

#include <algorithm>

namespace weft::planning {

MemoryModel::MemoryModel(const ModelSpec& spec, const Hardware& hardware, HostExperts host_experts,
                         const StepLimits& limits)
    : spec_(spec),
      hardware_(hardware),
      limits_(limits),
      experts_(spec.experts() ? spec.experts()->count : 0),
      host_copies_(host_experts == HostExperts::kFastest ? 2 : 1),
      head_bytes_(WeightBytes(spec.head)),
      scratch_(hardware.size()) {
  for (const LayerSpec& layer : spec.layers) {
    const int64_t expert = ExpertBytes(layer);
    weight_bytes_.Append(WeightBytes(layer));
    page_bytes_.Append(PageBytes(layer));
    trail_page_bytes_.Append(TrailPageBytes(layer));
    expert_bytes_.Append(expert);
    expert_layers_.Append(expert > 0 ? 1 : 0);
    if (expert == 0) continue;
    smallest_expert_ = largest_expert_ == 0 ? expert : std::min(smallest_expert_, expert);
    largest_expert_ = std::max(largest_expert_, expert);
  }
  // One to spare, so that Fillable leaves room for all.
  const int64_t all_experts = experts_ * expert_bytes_[{0, layers()}] + largest_expert_;
  for (int i = 0; i < hardware.size(); ++i) {
    const Capacity& worker = hardware[i];
    const bool has_host = worker.processor.gpu && experts_ > 0;
    host_scratch_.push_back(has_host ? HostScratchBytes(spec, limits, worker.processor.threads)
                                     : 0);
    const int64_t room = has_host ? worker.host_memory_bytes - host_scratch_.back() : 0;
    host_rooms_.push_back(std::clamp<int64_t>(room / host_copies_, 0, all_experts));
  }
}

void MemoryModel::set_demand(Demand demand) {
  demand_ = demand;
  StepLimits limits = limits_;
  limits.pages = demand.pages;
  trail_pages_ = PlanTrail(spec_, limits).pages;
}

int64_t MemoryModel::Fillable(int64_t room) const {
  if (room < largest_expert_ || largest_expert_ == 0) return 0;
  if (smallest_expert_ == largest_expert_) return room - room % largest_expert_;
  return std::max(room - largest_expert_, smallest_expert_);
}

int64_t MemoryModel::OwnWeights(LayerRange layers) const {
  return weight_bytes_[layers] + (layers.end() == spec_.layer_count() ? head_bytes_ : 0);
}

int64_t MemoryModel::Bytes(LayerRange layers) const {
  return OwnWeights(layers) + Cache(layers) + experts_ * expert_bytes_[layers];
}

int64_t MemoryModel::MostBytes(int worker) const {
  int64_t scratch = Scratch({worker}, 0, {});
  if (experts_ > 0) scratch = std::min(scratch, Scratch({worker, worker}, 1, {}));
  return hardware_[worker].memory_bytes - scratch + HostRoom(worker);
}

int64_t MemoryModel::Scratch(const Group& group, int member, LayerRange layers) const {
  Duties duties = {.owns_layers = false};
  if (member == 0) {
    duties = {.has_head = layers.end() == spec_.layer_count(),
              .expert_workers = static_cast<int>(group.size()) - 1};
  }
  const size_t index = member == 0 ? 1 + 2 * duties.expert_workers + duties.has_head : 0;
  std::vector<int64_t>& known = scratch_[group[member]];
  if (index >= known.size()) known.resize(index + 1);
  if (known[index] == 0) {
    known[index] = ScratchBytes(spec_, limits_, hardware_[group[member]].processor, duties);
  }
  return known[index];
}

int64_t MemoryModel::Room(const Group& group, int member, LayerRange layers) const {
  const int64_t own = member == 0 ? OwnWeights(layers) + Cache(layers) : 0;
  return hardware_[group[member]].memory_bytes - own - Scratch(group, member, layers);
}

MemoryModel::Held MemoryModel::HeldBytes(const StagePlan& stage, int member) const {
  Held held;
  if (stage.shares.empty()) return held;
  int layer = stage.layers.first;
  for (const ExpertShare& share : stage.shares[member]) {
    held.device += (share.experts.count - share.on_host) * expert_bytes_[layer];
    held.host += share.on_host * expert_bytes_[layer++];
  }
  return held;
}

int64_t MemoryModel::HostBytes(int worker, int64_t expert_bytes) const {
  return expert_bytes == 0 ? 0 : host_copies_ * expert_bytes + host_scratch_[worker];
}

int64_t MemoryModel::Shortfall(const StagePlan& stage) const {
  int64_t shortfall = 0;
  for (int member = 0; member < std::ssize(stage.workers); ++member) {
    const int worker = stage.workers[member];
    const Held held = HeldBytes(stage, member);
    shortfall +=
        std::max<int64_t>(held.device - Room(stage.workers, member, stage.layers), 0) +
        std::max<int64_t>(HostBytes(worker, held.host) - hardware_[worker].host_memory_bytes, 0);
  }
  return shortfall;
}

Shard MemoryModel::MakeShard(const StagePlan& stage, int member) const {
  const Held held = HeldBytes(stage, member);
  const bool owns = member == 0;
  return {.layers = stage.layers,
          .weight_bytes = held.device + (owns ? OwnWeights(stage.layers) : 0),
          .cache_bytes = owns ? Cache(stage.layers) : 0,
          .scratch_bytes = Scratch(stage.workers, member, stage.layers),
          .host_bytes = HostBytes(stage.workers[member], held.host),
          .worker = stage.workers[member],
          .owns_layers = owns,
          .experts = stage.shares.empty() ? std::vector<ExpertShare>() : stage.shares[member]};
}

}  // namespace weft::planning
