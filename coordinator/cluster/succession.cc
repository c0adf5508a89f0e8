#include "coordinator/cluster/succession.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace weft {
namespace {

// For each holding, its heir among `rest` or null. Heirs are taken out of `rest`.
std::vector<const Member*> FindHeirs(const std::vector<Holding>& last,
                                     std::vector<const Member*>& rest) {
  std::vector<const Member*> heirs(last.size());
  const auto match = [&](auto suits) {
    for (size_t i = 0; i < last.size(); ++i) {
      const auto heir = std::ranges::find_if(rest, [&](auto* m) { return suits(last[i], *m); });
      if (heirs[i] != nullptr || heir == rest.end()) continue;
      heirs[i] = *heir;
      rest.erase(heir);
    }
  };
  match([](const Holding& held, const Member& m) { return m.incarnation == held.incarnation; });
  // One that has come back may have its share in a cache.
  match([](const Holding& held, const Member& m) { return m.hello.name() == held.name; });
  match([](const Holding&, const Member&) { return true; });
  return heirs;
}

PlannedWorker AsItWas(const Shard& shard) {
  PlannedWorker entry = {.layers = shard.owns_layers ? shard.layers.count : 0};
  for (const ExpertShare& share : shard.experts) {
    entry.shares.push_back({share.experts.first, share.experts.count, share.on_host});
  }
  return entry;
}

// Consecutive things, such as layers, some of whose holders are gone. Returns how many each of the
// others has once every gap is divided between its two sides.
std::vector<int> Absorb(const std::vector<int>& counts, const std::vector<bool>& survives) {
  std::vector<int> absorbed;
  int gap = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (!survives[i]) {
      gap += counts[i];
      continue;
    }
    const int to_previous = absorbed.empty() ? 0 : gap / 2;
    if (!absorbed.empty()) absorbed.back() += to_previous;
    absorbed.push_back(counts[i] + std::exchange(gap, 0) - to_previous);
  }
  if (!absorbed.empty()) absorbed.back() += gap;
  return absorbed;
}

// The shards of one stage, and which of them have heirs.
struct StageLeft {
  std::vector<const Shard*> shards;
  std::vector<bool> survives;

  int64_t survivors() const { return std::count(survives.begin(), survives.end(), true); }
};

// Its first survivor owns it. If it gains layers, the planner deals out its experts anew.
std::vector<PlannedWorker> Regroup(const StageLeft& stage, int layers) {
  std::vector<PlannedWorker> entries(stage.survivors());
  entries.front().layers = layers;
  const Shard& owner = *stage.shards.front();
  for (size_t layer = 0; layers == owner.layers.count && layer < owner.experts.size(); ++layer) {
    std::vector<int> counts;
    for (const Shard* shard : stage.shards) counts.push_back(shard->experts[layer].experts.count);
    counts = Absorb(counts, stage.survives);
    for (size_t i = 0; i < entries.size(); ++i) entries[i].shares.push_back({.count = counts[i]});
  }
  return entries;
}

std::vector<PlannedWorker> CloseGaps(const std::vector<Holding>& last,
                                     const std::vector<const Member*>& heirs) {
  std::vector<StageLeft> stages;
  for (size_t i = 0; i < last.size(); ++i) {
    if (last[i].shard.owns_layers) stages.emplace_back();
    stages.back().shards.push_back(&last[i].shard);
    stages.back().survives.push_back(heirs[i] != nullptr);
  }
  std::vector<int> layers;
  std::vector<bool> survives;
  for (const StageLeft& stage : stages) {
    layers.push_back(stage.shards.front()->layers.count);
    survives.push_back(stage.survivors() > 0);
  }
  layers = Absorb(layers, survives);
  std::erase_if(stages, [](const StageLeft& stage) { return stage.survivors() == 0; });
  std::vector<PlannedWorker> plan;
  for (size_t i = 0; i < stages.size(); ++i) {
    std::ranges::move(Regroup(stages[i], layers[i]), std::back_inserter(plan));
  }
  return plan;
}

}  // namespace

Succession Succeed(const std::vector<Holding>& last, std::vector<const Member*> members) {
  Succession next = {FindHeirs(last, members)};
  if (std::ranges::count(next.members, nullptr) > 0) {
    next.plan = CloseGaps(last, next.members);
    std::erase(next.members, nullptr);
  } else if (members.empty()) {
    for (const Holding& held : last) next.plan.push_back(AsItWas(held.shard));
  }
  const size_t total = next.members.size() + members.size();
  for (size_t i = 0; i < members.size(); ++i) {
    const size_t place = (2 * i + 1) * total / (2 * members.size());
    next.members.insert(next.members.begin() + std::min(place, next.members.size()), members[i]);
  }
  return next;
}

}  // namespace weft
