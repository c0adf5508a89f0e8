#include "kernels/cuda/device/reduce.h"
#include "kernels/cuda/mixture/kernels.h"
#include "kernels/routing_math.h"

namespace weft::cuda {
namespace {

constexpr int kMixtureThreads = 256;

WEFT_DEVICE TokenWeight SumOfLanes(TokenWeight total) {
  WEFT_UNROLL
  for (int mask = 1; mask < kWarpLanes; mask *= 2) total += ShuffleWide(total, Lane() ^ mask);
  return total;
}

// Every warp does it all, which takes no barrier.
WEFT_DEVICE void FindSoftmax(int experts, Affinities& affinities) {
  float largest = -FLT_MAX;
  for (int i = Lane(); i < experts; i += kWarpLanes) {
    largest = fmaxf(largest, LogitOf(ExpertRank(affinities.logits[i], i)));
  }
  affinities.largest = ReduceLanes(largest, Largest());
  for (int i = Lane(); i < experts; i += kWarpLanes) {
    affinities.total += SoftmaxTerm(affinities.logits[i], affinities.largest);
  }
  affinities.total = SumOfLanes(affinities.total);
}

WEFT_DEVICE int PlaceAmong(const Rank* ranks, int count, Rank own) {
  int place = 0;
  for (int other = 0; other < count; ++other) place += ranks[other] > own ? 1 : 0;
  return place;
}

// The experts of the worse groups keep only their ids, and so rank last. `groups` is scratch.
WEFT_DEVICE void DropWorseGroups(const RouteArguments& a, Rank* ranks, Rank* groups) {
  const int size = a.experts / a.rule.groups;
  for (int group = ThreadIndex(); group < a.rule.groups; group += BlockThreads()) {
    Rank best = 0;
    Rank second = 0;
    for (int i = group * size; i < (group + 1) * size; ++i) {
      second = Max(second, Min(best, ranks[i]));
      best = Max(best, ranks[i]);
    }
    groups[group] = GroupRank(best, second, group);
  }
  SyncBlock();
  for (int expert = ThreadIndex(); expert < a.experts; expert += BlockThreads()) {
    if (PlaceAmong(groups, a.rule.groups, groups[expert / size]) >= a.rule.used_groups) {
      ranks[expert] &= kRankTokenMask;
    }
  }
  SyncBlock();
}

// These two are for one warp.
WEFT_DEVICE void WeighPlainly(const RouteArguments& a, const Rank* sorted, float* weights) {
  const auto term = [&](int k) { return SoftmaxTerm(LogitOf(sorted[k]), LogitOf(sorted[0])); };
  const int terms = a.rule.renormalize ? a.rule.used : a.experts;
  TokenWeight total = 0;
  for (int k = Lane(); k < terms; k += kWarpLanes) total += term(k);
  total = SumOfLanes(total);
  for (int k = Lane(); k < a.rule.used; k += kWarpLanes) {
    weights[k] = RoutingWeight(term(k), total) * a.rule.scale;
  }
}

WEFT_DEVICE void WeighByAffinity(const Affinities& affinities, const Rank* sorted, float* weights) {
  const int used = affinities.rule.used;
  float sum = 0;
  for (int first = 0; first < used; first += kWarpLanes) {
    const float own = affinities.Of(TokenOf(sorted[Min(first + Lane(), used - 1)]));
    for (int k = 0; k < Min(used - first, int{kWarpLanes}); ++k) sum += Shuffle(own, k);
  }
  for (int k = Lane(); k < used; k += kWarpLanes) {
    weights[k] = affinities.WeightOf(TokenOf(sorted[k]), sum);
  }
}

// Each expert counts those that outrank it, which sorts them all in one pass with no exchange.
WEFT_KERNEL(kMixtureThreads) RouteTokens(RouteArguments a) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  auto* ranks = reinterpret_cast<Rank*>(SharedMemory());
  Rank* sorted = ranks + a.experts;
  const int64_t token = BlockIndex().x;
  const bool plain = a.rule.is_plain();
  Affinities affinities = {a.logits + token * a.experts, a.rule};
  if (!plain && !a.rule.sigmoid) FindSoftmax(a.experts, affinities);
  for (int i = ThreadIndex(); i < a.experts; i += BlockThreads()) {
    ranks[i] = plain ? ExpertRank(affinities.logits[i], i) : affinities.MeritOf(i);
  }
  SyncBlock();
  if (a.rule.used_groups < a.rule.groups) DropWorseGroups(a, ranks, sorted);

  for (int i = ThreadIndex(); i < a.experts; i += BlockThreads()) {
    sorted[PlaceAmong(ranks, a.experts, ranks[i])] = ranks[i];
  }
  SyncBlock();
  if (Warp() != 0) return;

  const int64_t first_choice = token * a.rule.used;
  for (int k = Lane(); k < a.rule.used; k += kWarpLanes) {
    a.chosen[first_choice + k] = TokenOf(sorted[k]);
    AtomicAdd(&a.counts[TokenOf(sorted[k])], 1);
  }
  if (plain) return WeighPlainly(a, sorted, a.weights + first_choice);
  WeighByAffinity(affinities, sorted, a.weights + first_choice);
}

WEFT_KERNEL(kMixtureThreads) MixOutputs(MixArguments a) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  const int64_t token = BlockIndex().x;
  const int column = BlockIndex().y * kMixtureThreads + ThreadIndex();
  if (column >= a.columns) return;
  const float* weights = a.weights + token * a.used;
  const float* outputs = a.outputs + token * a.used * a.columns + column;
  float sum = 0;
  for (int k = 0; k < a.used; ++k) sum += weights[k] * outputs[int64_t{k} * a.columns];
  if (a.shared != nullptr) {
    const float gate = a.shared_gates != nullptr ? Sigmoid(a.shared_gates[token]) : 1;
    sum += gate * a.shared[token * a.columns + column];
  }
  a.residual[token * a.columns + column] += a.scale * sum;
}

}  // namespace

Kernel<RouteArguments> RouteKernel(int experts) {
  const int warps = (experts + kWarpLanes - 1) / kWarpLanes;
  return {"RouteTokens", RouteTokens, Min(warps * kWarpLanes, kMixtureThreads),
          2 * experts * static_cast<int>(sizeof(Rank))};
}
Kernel<MixArguments> MixKernel() { return {"MixOutputs", MixOutputs, kMixtureThreads}; }

}  // namespace weft::cuda
