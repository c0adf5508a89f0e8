#include "coordinator/placement/manual_plan.h"

#include <charconv>
#include <numeric>

#include "base/status.h"
#include "coordinator/placement/shares.h"

namespace weft::planning {
namespace {

using Entries = std::span<const PlannedWorker>;

// The worker of that name, or -1. `weft plan` calls the Nth "hostH/N".
int FindWorker(std::span<const Capacity> workers, std::string_view name) {
  if (name.empty()) return -1;
  const auto named = std::ranges::find(workers, name, &Capacity::name);
  if (named != workers.end()) return static_cast<int>(named - workers.begin());
  const size_t slash = name.find('/');
  if (!name.starts_with("host") || slash == std::string_view::npos) return -1;
  int index = -1;
  const char* const end = name.data() + name.size();
  const bool is_number = std::from_chars(name.data() + slash + 1, end, index).ptr == end;
  return is_number && index >= 0 && index < std::ssize(workers) ? index : -1;
}

// Entries take the workers that they name, and the others take the rest in order. Names that all
// come from some other cluster count for nothing.
absl::StatusOr<std::vector<int>> MatchWorkers(std::span<const Capacity> workers, Entries plan) {
  std::vector<int> matches;
  std::vector<bool> taken(workers.size());
  for (const PlannedWorker& entry : plan) {
    const int worker = matches.emplace_back(FindWorker(workers, entry.name));
    if (worker < 0) continue;
    if (std::ranges::count(workers, entry.name, &Capacity::name) > 1) {
      matches.back() = -1;
    } else if (taken[worker]) {
      return InvalidArgument("the plan names worker {} twice", entry.name);
    } else {
      taken[worker] = true;
    }
  }
  const bool by_name = std::ranges::max(matches) >= 0;
  for (size_t i = 0, next = 0; i < plan.size(); ++i) {
    if (matches[i] >= 0) continue;
    if (by_name && !plan[i].name.empty() && FindWorker(workers, plan[i].name) < 0) {
      return InvalidArgument("the plan names a worker {}, but there is none", plan[i].name);
    }
    while (taken[next]) ++next;
    matches[i] = static_cast<int>(next++);
  }
  return matches;
}

// One stage's entries, and the workers that they were matched with.
class StageReader {
 public:
  StageReader(const ModelSpec& spec, std::span<const Capacity> workers, Entries entries,
              StagePlan stage)
      : spec_(spec), workers_(workers), entries_(entries), stage_(std::move(stage)) {}

  absl::StatusOr<ManualStage> Read() {
    for (int i = 0; i < stage_.layers.count; ++i) experts_ += Experts(i);
    if (experts_ < std::ssize(entries_) - 1) {
      return InvalidArgument("{} has no layers, and its stage has only {} experts to share",
                             Label(experts_ + 1), experts_);
    }
    if (std::ranges::any_of(entries_, [](const auto& entry) { return !entry.shares.empty(); })) {
      WEFT_RETURN_IF_ERROR(ReadShares());
    } else if (std::ranges::any_of(entries_,
                                   [](const auto& entry) { return entry.experts.has_value(); })) {
      WEFT_RETURN_IF_ERROR(SpreadTotals());
    }
    if (spec_.experts() == nullptr) stage_.shares.clear();
    std::vector<int> may_spill;
    for (int member = 0; member < std::ssize(stage_.shares); ++member) {
      WEFT_RETURN_IF_ERROR(CheckMember(member));
      if (std::ranges::none_of(entries_[member].shares,
                               [](const auto& share) { return share.on_host.has_value(); })) {
        may_spill.push_back(member);
      }
    }
    return ManualStage{std::move(stage_), std::move(may_spill)};
  }

 private:
  int Experts(int i) const {
    const auto& experts = spec_.layers[stage_.layers.first + i].feed_forward.experts;
    return experts ? experts->count : 0;
  }

  std::string Label(size_t member) const {
    return fmt::format("in the plan, worker {}", workers_[stage_.workers[member]].name);
  }

  absl::Status ReadShares() {
    const int layers = stage_.layers.count;
    for (size_t member = 0; member < entries_.size(); ++member) {
      const std::vector<PlannedWorker::Share>& given = entries_[member].shares;
      if (given.size() != 1 && std::ssize(given) != layers) {
        return InvalidArgument(
            "{} has {} expert_shares for a stage of {} layers: give one for each or one for all, "
            "or "
            "leave out the whole stage's",
            Label(member), given.size(), layers);
      }
      stage_.shares.emplace_back(layers);
      for (int i = 0; i < layers; ++i) {
        if (given.size() < static_cast<size_t>(layers) && Experts(i) == 0 && experts_ > 0) continue;
        const PlannedWorker::Share& share = given[given.size() == 1 ? 0 : i];
        const int next = member == 0 ? 0 : stage_.shares[member - 1][i].experts.end();
        stage_.shares[member][i] = {{share.first.value_or(next), share.count},
                                    share.on_host.value_or(0)};
      }
    }
    for (int i = 0; i < layers; ++i) WEFT_RETURN_IF_ERROR(CheckLayer(i));
    return absl::OkStatus();
  }

  // Dealt round the layers, each worker's experts are as even as they can be.
  absl::Status SpreadTotals() {
    int64_t total = 0;
    for (size_t member = 0; member < entries_.size(); ++member) {
      if (!entries_[member].experts) {
        return InvalidArgument("{} has no count of experts, but others of its stage do",
                               Label(member));
      }
      total += *entries_[member].experts;
    }
    if (total != experts_) {
      return InvalidArgument("{} owns layers that have {} experts, but its stage holds {}",
                             Label(0), experts_, total);
    }
    int i = 0;
    for (const PlannedWorker& entry : entries_) {
      std::vector<ExpertShare>& shares = stage_.shares.emplace_back(stage_.layers.count);
      for (int left = *entry.experts; left > 0; i = (i + 1) % stage_.layers.count) {
        if (Experts(i) == 0) continue;
        ++shares[i].experts.count;
        --left;
      }
    }
    NumberExperts(stage_);
    return absl::OkStatus();
  }

  absl::Status CheckLayer(int i) {
    const int layer = stage_.layers.first + i;
    std::vector<int> holders(Experts(i));
    for (size_t member = 0; member < entries_.size(); ++member) {
      ExpertRange& experts = stage_.shares[member][i].experts;
      if (experts.count == 0) experts.first = std::min(experts.first, Experts(i));
      if (experts.end() > Experts(i)) {
        return InvalidArgument("{} has experts {} to {} of layer {}, which has {}", Label(member),
                               experts.first, experts.end() - 1, layer, Experts(i));
      }
      for (int expert = experts.first; expert < experts.end(); ++expert) ++holders[expert];
    }
    for (size_t expert = 0; expert < holders.size(); ++expert) {
      if (holders[expert] == 1) continue;
      return InvalidArgument("the plan gives expert {} of layer {} to {} workers", expert, layer,
                             holders[expert]);
    }
    return absl::OkStatus();
  }

  absl::Status CheckMember(int member) const {
    int held = 0;
    for (const ExpertShare& share : stage_.shares[member]) {
      held += share.experts.count;
      if (share.on_host > share.experts.count) {
        return InvalidArgument("{} has {} of {} experts on its host", Label(member), share.on_host,
                               share.experts.count);
      }
      if (share.on_host > 0 && !workers_[stage_.workers[member]].processor.gpu) {
        return InvalidArgument("{} has experts on its host, but is not a GPU", Label(member));
      }
    }
    if (const int said = entries_[member].experts.value_or(held); said != held) {
      return InvalidArgument("{} has {} experts, but {} in its expert_shares", Label(member), said,
                             held);
    }
    if (member > 0 && held == 0) return InvalidArgument("{} holds nothing", Label(member));
    return absl::OkStatus();
  }

  const ModelSpec& spec_;
  const std::span<const Capacity> workers_;
  const Entries entries_;
  StagePlan stage_;
  int experts_ = 0;  // In all the layers.
};

}  // namespace

absl::StatusOr<std::vector<ManualStage>> ResolvePlan(const ModelSpec& spec,
                                                     std::span<const Capacity> workers,
                                                     Entries plan) {
  int64_t layers = 0;
  for (const PlannedWorker& entry : plan) layers += entry.layers;
  if (plan.size() != workers.size() || layers != spec.layer_count()) {
    return InvalidArgument(
        "the plan puts {} layers on {} workers, but must put {} on {} (see --local-workers and "
        "--expect-workers)",
        layers, plan.size(), spec.layer_count(), workers.size());
  }
  if (plan.front().layers == 0) {
    return InvalidArgument("the plan's first worker has no layers: an owner leads each stage");
  }
  WEFT_ASSIGN_OR_RETURN(const std::vector<int> matches, MatchWorkers(workers, plan));
  std::vector<ManualStage> stages;
  for (size_t owner = 0, end = 0; owner < plan.size(); owner = end) {
    for (++end; end < plan.size() && plan[end].layers == 0;) ++end;
    const StagePlan stage = {
        Group(matches.begin() + owner, matches.begin() + end),
        {stages.empty() ? 0 : stages.back().plan.layers.end(), plan[owner].layers}};
    WEFT_ASSIGN_OR_RETURN(
        stages.emplace_back(),
        StageReader(spec, workers, plan.subspan(owner, end - owner), stage).Read());
  }
  return stages;
}

}  // namespace weft::planning
