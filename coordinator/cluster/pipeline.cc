#include "coordinator/cluster/pipeline.h"

#include <algorithm>

#include "base/random.h"
#include "base/status.h"

namespace weft {
namespace {

// Several heartbeats.
constexpr Duration kStaleHeartbeat = std::chrono::seconds(1);

// NCCL does not encrypt, and refuses two ranks on one card. A user who insists has the last word.
internal::Transport Between(const Member& a, const Member& b, const LinkPolicy& policy) {
  const bool shares_card = a.hello.gpu_uuid() == b.hello.gpu_uuid();
  const bool shares_host =
      a.hello.host() == b.hello.host() && a.hello.boot_id() == b.hello.boot_id();
  const bool is_exposed = policy.encrypts && !shares_host;
  const bool may_use_nccl =
      a.on_gpu() && b.on_gpu() &&
      (!(shares_card || is_exposed) || policy.gpu_transport == internal::TRANSPORT_NCCL);
  return may_use_nccl ? policy.gpu_transport : internal::TRANSPORT_GRPC;
}

void DescribeExpertLoad(const ModelSpec& spec, const Pipeline& pipeline, v1::Load& load) {
  for (size_t i = 0; i < pipeline.members().size(); ++i) {
    const Shard& shard = pipeline.placement().shards[i];
    const auto& counts = pipeline.members()[i]->heartbeat.expert_tokens();
    for (int layer = shard.layers.first; shard.owns_layers && layer < shard.layers.end(); ++layer) {
      const std::optional<ExpertsSpec>& experts = spec.layers[layer].feed_forward.experts;
      if (!experts) continue;
      v1::ExpertLoad& added = *load.add_experts();
      added.set_layer(layer);
      const int first = (layer - shard.layers.first) * experts->count;
      for (int at = first; at < first + experts->count; ++at) {
        added.add_tokens(at < counts.size() ? counts[at] : 0);
      }
    }
  }
}

// `link` has what its two ends share.
internal::Neighbour Introduce(const Member& member, internal::Neighbour link) {
  link.set_name(member.hello.name());
  link.set_address(member.hello.address());
  return link;
}

internal::Assignment WithShard(internal::Assignment assignment, const Shard& shard,
                               const StepLimits& limits) {
  assignment.set_first_layer(shard.layers.first);
  assignment.set_layers(shard.layers.count);
  assignment.set_step_tokens(limits.step_tokens);
  assignment.set_steps_in_flight(limits.steps_in_flight);
  assignment.set_open_steps(limits.open_steps);
  assignment.set_slots(limits.slots);
  assignment.set_pages(limits.pages);
  for (const ExpertShare& share : shard.experts) {
    v1::ExpertShare& added = *assignment.add_experts();
    added.set_first(share.experts.first);
    added.set_count(share.experts.count);
    added.set_on_host(share.on_host);
  }
  return assignment;
}

}  // namespace

Pipeline::Pipeline(std::vector<const Member*> members, Placement placement,
                   const internal::Assignment& common, const LinkPolicy& policy,
                   const LinkFaults& faults, Time now)
    : epoch_(common.epoch()),
      members_(std::move(members)),
      placement_(std::move(placement)),
      policy_(policy),
      faults_(faults),
      loading_(members_),
      last_progress_(now) {
  WEFT_CHECK(placement_.shards.size() == members_.size() && placement_.shards.front().owns_layers);
  for (size_t i = 0; i < members_.size(); ++i) {
    if (placement_.shards[i].owns_layers) {
      stages_.push_back({i});
    } else {
      ++stages_.back().expert_workers;
    }
  }
  std::vector<internal::Assignment> assignments = Assign(common);
  for (size_t i = 0; i < members_.size(); ++i) {
    internal::CoordinatorMessage message;
    *message.mutable_assignment() = std::move(assignments[i]);
    members_[i]->channel->Send(std::move(message));
  }
}

std::vector<internal::Assignment> Pipeline::Assign(const internal::Assignment& common) {
  std::vector<internal::Assignment> all(members_.size());
  std::ranges::transform(placement_.shards, all.begin(), [&](const Shard& shard) {
    return WithShard(common, shard, placement_.limits);
  });
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    const auto [owner, expert_workers] = stages_[stage];
    all[owner].set_stage(stage);
    if (const size_t next = stages_[(stage + 1) % stages_.size()].owner; next != owner) {
      Connect(owner, next, *all[owner].mutable_next(), *all[next].mutable_previous());
    }
    for (size_t worker = owner + 1; worker <= owner + expert_workers; ++worker) {
      all[worker].set_stage(stage);
      internal::ExpertPeer& at_owner = *all[owner].add_expert_workers();
      internal::ExpertPeer& at_worker = *all[worker].mutable_owner();
      *at_owner.mutable_experts() = all[worker].experts();
      Connect(owner, worker, *at_owner.mutable_to(), *at_worker.mutable_from());
      Connect(worker, owner, *at_worker.mutable_to(), *at_owner.mutable_from());
    }
  }
  return all;
}

void Pipeline::Connect(size_t from, size_t to, internal::Neighbour& dialled,
                       internal::Neighbour& accepted) {
  internal::Neighbour link;
  link.set_link_key(fmt::format("{:016x}{:016x}", RandomBits(), RandomBits()));
  link.set_relayed(faults_.IsRelayed(*members_[from], *members_[to]));
  if (!link.relayed()) link.set_transport(Between(*members_[from], *members_[to], policy_));
  dialled = Introduce(*members_[to], link);
  accepted = Introduce(*members_[from], link);
  links_[link.link_key()] = {members_[from], members_[to]};
}

Pipeline::~Pipeline() {
  internal::CoordinatorMessage message;
  message.mutable_release();
  for (const Member* member : members_) member->channel->Send(message);
}

bool Pipeline::Has(const Member& member) const { return std::ranges::count(members_, &member) > 0; }

std::string Pipeline::OnwardLink(size_t member) const {
  const auto next = std::ranges::upper_bound(stages_, member, {}, &Stage::owner);
  size_t peer = std::prev(next)->owner;
  if (peer == member) peer = next == stages_.end() ? 0 : next->owner;
  if (peer == member || !loaded()) return "";
  if (faults_.IsRelayed(*members_[member], *members_[peer])) return "relay";
  return members_[member]->transport == internal::TRANSPORT_NCCL ? "nccl" : "grpc";
}

void Pipeline::Describe(const ModelSpec& spec, v1::ClusterStatus& status) const {
  for (size_t i = 0; i < members_.size(); ++i) {
    const internal::Heartbeat& heartbeat = members_[i]->heartbeat;
    v1::Worker& worker = *status.add_workers() = members_[i]->Describe();
    worker.set_link(OnwardLink(i));
    worker.set_loaded_bytes(heartbeat.loaded_bytes());
    worker.set_fetched_bytes(heartbeat.fetched_bytes());
    worker.set_kept_bytes(heartbeat.kept_bytes());
    worker.set_steps(heartbeat.steps());
    worker.set_sent_bytes(heartbeat.sent_bytes());
    worker.set_pages_read(heartbeat.pages_read());
    worker.set_busy_seconds(heartbeat.busy_seconds());
  }
  placement_.Describe(status);
  DescribeExpertLoad(spec, *this, *status.mutable_load());
}

const Pipeline::LinkEnds* Pipeline::FindLink(const std::string& key) const {
  const auto link = links_.find(key);
  return link != links_.end() ? &link->second : nullptr;
}

int Pipeline::StepsAtOnce() const {
  int steps = 0;
  for (const Stage& stage : stages_) {
    steps += stage.expert_workers > 0 ? kGroupLanes : 1;
  }
  return steps;
}

void Pipeline::Submit(const internal::StepPlan& plan, Time now) {
  if (submitted_ == completed_) last_progress_ = now;
  submitted_ = plan.step();
  internal::CoordinatorMessage message;
  *message.mutable_plan() = plan;
  for (const Stage& stage : stages_) members_[stage.owner]->channel->Send(message);
}

void Pipeline::MarkCompleted(uint64_t step, Time now) {
  completed_ = step;
  last_progress_ = now;
}

const Member* Pipeline::StuckSince(Time since) const {
  if (last_progress_ > since) return nullptr;
  if (!loaded()) return loading_.front();
  if (submitted_ == completed_) return nullptr;
  for (const Stage& stage : stages_) {
    if (members_[stage.owner]->heartbeat.steps() <= completed_) return HoldingUp(stage);
  }
  return &last_owner();
}

const Member* Pipeline::HoldingUp(const Stage& stage) const {
  const Member* owner = members_[stage.owner];
  const size_t awaited = owner->heartbeat.awaited_expert_worker();
  if (awaited == 0 || awaited > stage.expert_workers) return owner;
  // An owner that froze while it waited has not said since that the answer came.
  const Member* worker = members_[stage.owner + awaited];
  return owner->lease_end + kStaleHeartbeat < worker->lease_end ? owner : worker;
}

}  // namespace weft
