#include "coordinator/cluster/selection.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/status.h"

namespace weft {
namespace {

using Members = std::vector<const Member*>;

bool IsSpare(const Member* member) { return member->hello.spare(); }

// Without the spares after the first `spares` of them.
Members WithSpares(const Members& members, int64_t spares) {
  Members kept;
  for (const Member* member : members) {
    if (!IsSpare(member) || spares-- > 0) kept.push_back(member);
  }
  return kept;
}

// Of equally small ones, the latest to join goes.
void DropSmallest(Members& members) {
  members.erase(std::ranges::min_element(members, {}, [](const Member* member) {
    return std::pair(member->hello.memory_bytes(), ~member->incarnation);
  }));
}

Speed ReadSpeed(const internal::Speed& speed) {
  return {speed.multiply_adds_per_second(), speed.bytes_per_second()};
}

// Local CPU workers move among the same cores, so whatever differs between their figures is noise.
Speed DeviceSpeed(const Member& member, const Members& members) {
  const auto shares_cores = [&](const Member* other) {
    return other->hello.local() && !other->on_gpu() && other->hello.host() == member.hello.host() &&
           other->hello.threads() == member.hello.threads();
  };
  if (!shares_cores(&member)) return ReadSpeed(member.speeds.device());
  const double count = static_cast<double>(std::ranges::count_if(members, shares_cores));
  Speed mean;
  for (const Member* other : members) {
    if (!shares_cores(other)) continue;
    mean.multiply_adds_per_second += other->speeds.device().multiply_adds_per_second() / count;
    mean.bytes_per_second += other->speeds.device().bytes_per_second() / count;
  }
  return mean;
}

std::vector<Capacity> Capacities(const Members& members) {
  std::vector<Capacity> capacities;
  for (const Member* member : members) {
    const internal::Hello& hello = member->hello;
    capacities.push_back({hello.name(),
                          static_cast<int64_t>(hello.memory_bytes()),
                          {member->on_gpu(), static_cast<int>(hello.threads())},
                          hello.host(),
                          DeviceSpeed(*member, members),
                          static_cast<int64_t>(hello.host_memory_bytes()),
                          ReadSpeed(member->speeds.host()),
                          member->speeds.bus_bytes_per_second()});
  }
  return capacities;
}

Selection InShardOrder(const Members& members, Placement placement) {
  Members ordered;
  for (const Shard& shard : placement.shards) ordered.push_back(members[shard.worker]);
  return {std::move(ordered), std::move(placement)};
}

absl::StatusOr<Selection> Select(const ModelSpec& spec, const Members& members,
                                 const PlacementOptions& options, const LinkSpeeds& links) {
  WEFT_ASSIGN_OR_RETURN(Placement placement,
                        PlanPlacement(spec, Capacities(members), options, links));
  return InShardOrder(members, std::move(placement));
}

}  // namespace

absl::StatusOr<Selection> SelectAll(const ModelSpec& spec, const Members& members,
                                    const PlacementOptions& options, const LinkSpeeds& links) {
  return Select(spec, WithSpares(members, 0), options, links);
}

absl::StatusOr<Selection> SelectBest(const ModelSpec& spec, const Members& members,
                                     const PlacementOptions& options, const LinkSpeeds& links,
                                     const Promise& promise) {
  const int64_t all_spares = std::ranges::count_if(members, IsSpare);
  const int64_t missing = promise.workers - (std::ssize(members) - all_spares);
  std::optional<Selection> closest;
  for (int64_t spares = std::clamp<int64_t>(missing, 0, all_spares); spares <= all_spares;
       ++spares) {
    int64_t last_context = 0;
    for (Members kept = WithSpares(members, spares); !kept.empty(); DropSmallest(kept)) {
      Succession next = Succeed(promise.holdings, kept);
      PlacementOptions following = options;
      following.previous = std::move(next.plan);
      std::optional<Placement> placement =
          TryPlacement(spec, Capacities(next.members), following, links);
      const int64_t context = placement ? placement->context_tokens : 0;
      // The worker that went was of use, and those that are left are no smaller.
      if (context < std::exchange(last_context, context)) break;
      if (!placement) continue;
      Selection selection = InShardOrder(next.members, *std::move(placement));
      if (context >= promise.context_tokens) return selection;
      if (!closest || context > closest->placement.context_tokens) closest = std::move(selection);
    }
  }
  // Failing that, the error is the shortfall with everybody.
  return closest ? *std::move(closest) : Select(spec, members, options, links);
}

}  // namespace weft
