#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/clock.h"
#include "coordinator/cluster/link_faults.h"
#include "coordinator/cluster/membership.h"
#include "coordinator/placement/placement.h"
#include "weft/internal/control.pb.h"

namespace weft {

// How links are to be made.
struct LinkPolicy {
  // Between two GPUs. Every other link is gRPC.
  internal::Transport gpu_transport = internal::TRANSPORT_NCCL_OR_GRPC;
  bool encrypts = false;
  bool may_relay = true;
};

// One placement on its workers, for one epoch. It fails as a unit: whatever goes wrong, its owner
// destroys it, which releases every worker. Its members must outlive it.
class Pipeline {
 public:
  struct LinkEnds {
    const Member* from = nullptr;  // It dials.
    const Member* to = nullptr;
  };

  // `members` are those of the placement's shards, in order. Each is sent `common`, which has the
  // epoch and the settings, with its own part added.
  Pipeline(std::vector<const Member*> members, Placement placement,
           const internal::Assignment& common, const LinkPolicy& policy, const LinkFaults& faults,
           Time now);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  uint64_t epoch() const { return epoch_; }
  const Placement& placement() const { return placement_; }
  const std::vector<const Member*>& members() const { return members_; }
  bool Has(const Member& member) const;
  // Results come from it.
  const Member& last_owner() const { return *members_[stages_.back().owner]; }
  // Null if no link has that key.
  const LinkEnds* FindLink(const std::string& key) const;
  // How many steps it takes to keep every worker busy.
  int StepsAtOnce() const;

  void MarkLoaded(const Member& member) { std::erase(loading_, &member); }
  bool loaded() const { return loading_.empty(); }

  void Submit(const internal::StepPlan& plan, Time now);
  // The last stage finished a step, or some worker loaded more.
  void MarkCompleted(uint64_t step, Time now);
  void MarkProgress(Time now) { last_progress_ = now; }

  // Adds its workers, and what they have been doing.
  void Describe(const ModelSpec& spec, v1::ClusterStatus& status) const;

  // The worker that everything has been waiting for since `since` or longer, if there is one.
  const Member* StuckSince(Time since) const;

 private:
  // As indices of members and shards. Its expert workers follow its owner.
  struct Stage {
    size_t owner = 0;
    size_t expert_workers = 0;
  };

  std::vector<internal::Assignment> Assign(const internal::Assignment& common);
  // Makes up a link, and describes it to the end that dials and to the one that accepts.
  void Connect(size_t from, size_t to, internal::Neighbour& dialled, internal::Neighbour& accepted);
  // How it sends to the next stage, or to its layers' owner.
  std::string OnwardLink(size_t member) const;
  const Member* HoldingUp(const Stage& stage) const;

  const uint64_t epoch_;
  const std::vector<const Member*> members_;
  const Placement placement_;
  const LinkPolicy policy_;
  const LinkFaults faults_;  // As they were at the start.
  std::vector<Stage> stages_;
  std::map<std::string, LinkEnds> links_;  // By key.
  std::vector<const Member*> loading_;
  uint64_t submitted_ = 0;
  uint64_t completed_ = 0;
  Time last_progress_;
};

}  // namespace weft
