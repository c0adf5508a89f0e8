#include "coordinator/placement/planner.h"

#include <utility>

#include "coordinator/placement/search.h"
#include "coordinator/placement/spill.h"

namespace weft::planning {
namespace {

// A plan with more exchanges, or in another order, must be faster by more than this.
constexpr double kAboutEqual = 1.02;

// With fewer, there cannot be two stages of which one has an expert worker.
constexpr int kLeastWorkersForBoth = 3;

Split SplitInEffect(const Problem& problem) {
  const Split split = problem.options.split;
  if (problem.spec.experts() == nullptr) return Split::kLayers;
  if (split != Split::kBoth) return split;
  return problem.hardware.size() < kLeastWorkersForBoth || problem.spec.layer_count() == 1
             ? Split::kExperts
             : Split::kBoth;
}

// How many steps a stage can work on at once.
int Lanes(const StagePlan& stage) { return stage.workers.size() > 1 ? kGroupLanes : 1; }

int MostLanes(const Problem& problem) {
  int lanes = 0;
  for (const ManualStage& stage : problem.manual) lanes += Lanes(stage.plan);
  if (lanes > 0) return lanes;
  const int stages = SplitInEffect(problem) == Split::kExperts ? 1 : problem.spec.layer_count();
  return std::min(problem.hardware.size(), kGroupLanes * stages);
}

}  // namespace

// The simplest come first.
std::vector<Planner::Family> Planner::Families(const Problem& problem) {
  const Split split = SplitInEffect(problem);
  if (problem.hardware.size() == 1) return {{}};
  if (split == Split::kExperts) return {{{.lone = false, .whole = true, .mix_hosts = true}}};

  std::vector<Family> families;
  // Exchanges between hosts, and a pipeline that goes to and fro, come last.
  const auto add = [&](Freedom freedom, bool fallback, bool mix_as_fallback) {
    freedom.reorder = true;
    families.push_back({freedom, fallback});
    freedom.mix_hosts = true;
    if (problem.hardware.hosts() > 1) families.push_back({freedom, mix_as_fallback});
  };
  if (split == Split::kBoth) {
    families.push_back({{.lone = false, .groups = true, .reorder = true}});
    add({.groups = true, .needs_group = true}, true, true);
    return families;
  }
  if (problem.hardware.size() <= problem.spec.layer_count()) {
    families.emplace_back();
    add({}, false, false);
  }
  if (split == Split::kAuto) add({.groups = true, .whole = true}, false, false);
  return families;
}

Planner::Planner(const Problem& problem, int step_tokens)
    : problem_(problem),
      step_tokens_(step_tokens),
      spread_(!problem.manual.empty() || SplitInEffect(problem) != Split::kAuto),
      families_(Families(problem)),
      costs_(problem.spec, problem.hardware, problem.options.host_experts,
             BusyRequest(step_tokens)),
      predictor_(problem.spec, problem.hardware, problem.options.host_experts,
                 Limits(MostLanes(problem), true)),
      memory_(problem.spec, problem.hardware, problem.options.host_experts,
              Limits(MostLanes(problem), true)) {}

// A second step for each lane lets it work on while a neighbour is briefly slow. It is open too,
// except between GPUs, which have less memory for that and make one exchange at a time.
StepLimits Planner::Limits(int lanes, bool expert_workers) const {
  const PlacementOptions& options = problem_.options;
  return {.step_tokens = step_tokens_,
          .steps_in_flight = options.steps_in_flight != 0 ? options.steps_in_flight : 2 * lanes + 1,
          .slots = options.max_sequences,
          .open_steps = expert_workers ? kGroupLanes * (problem_.hardware.AllGpus() ? 1 : 2) : 1};
}

StepLimits Planner::Limits(const Layout& layout) const {
  int lanes = 0;
  for (const StagePlan& stage : layout.stages) lanes += Lanes(stage);
  return Limits(lanes, lanes > std::ssize(layout.stages));
}

std::optional<Layout> Planner::Best(Demand demand) { return Choose(demand, kAnyFit, false); }

bool Planner::Fits(Demand demand) { return Choose(demand, kAnyFit, true).has_value(); }

std::optional<Layout> Planner::Closest(Demand demand) { return Choose(demand, kAnyCost, false); }

std::optional<Layout> Planner::Choose(Demand demand, Cost bound, bool first_will_do) {
  memory_.set_demand(demand);
  if (!problem_.manual.empty()) return FollowPlan(bound);
  const Dealer dealer(costs_, memory_, spread_);
  std::optional<Layout> best;
  for (Family& family : families_) {
    if (best && best->cost.shortfall == 0 && (first_will_do || family.fallback)) break;
    if (!family.graph) {
      family.graph = MakeGraph(problem_.hardware, family.freedom, problem_.spec.layer_count());
    }
    if (std::optional<Layout> layout = Search(*family.graph, dealer, costs_, memory_, bound)) {
      best = std::move(layout);
      bound = best->cost.shortfall == 0 ? Cost{0, best->cost.slowest / kAboutEqual, kForever}
                                        : Cost{best->cost.shortfall - 1, kForever, kForever};
    }
  }
  return best;
}

std::optional<Layout> Planner::FollowPlan(const Cost& bound) const {
  const Dealer dealer(costs_, memory_, spread_);
  Layout layout;
  for (const auto& [given, may_spill] : problem_.manual) {
    StagePlan& stage = layout.stages.emplace_back(
        given.shares.empty() ? dealer.Deal(given.workers, given.layers, /*polish=*/false) : given);
    for (const int member : may_spill) Spill(costs_, memory_, stage, member);
  }
  layout.cost = CostOfStages(layout.stages, dealer, costs_);
  if (layout.cost.Exceeds(bound)) return std::nullopt;
  return layout;
}

std::optional<Layout> Planner::Recut(const Layout& layout, Demand demand, double seconds) {
  const Cost bound = {0, seconds, kForever};
  if (!problem_.manual.empty()) return Choose(demand, bound, true);
  MemoryModel memory(problem_.spec, problem_.hardware, problem_.options.host_experts,
                     Limits(layout));
  memory.set_demand(demand);
  return Search(MakeChain(layout.stages), Dealer(costs_, memory, spread_), costs_, memory, bound);
}

Placement Planner::Finish(const Layout& layout, int pages) const {
  Placement placement = {.limits = Limits(layout),
                         .prediction = Predict(layout),
                         .request_seconds = layout.cost.slowest};
  placement.limits.pages = pages;
  placement.limits.trail = PlanTrail(problem_.spec, placement.limits);
  MemoryModel memory(problem_.spec, problem_.hardware, problem_.options.host_experts,
                     placement.limits);
  memory.set_demand({pages});
  for (const StagePlan& stage : layout.stages) {
    for (int member = 0; member < std::ssize(stage.workers); ++member) {
      Shard& shard = placement.shards.emplace_back(memory.MakeShard(stage, member));
      if (member == 0) shard.prediction = predictor_.Predict({&stage, 1});
    }
  }
  return placement;
}

}  // namespace weft::planning
