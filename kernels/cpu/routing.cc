#include "kernels/cpu/routing.h"

#include <algorithm>
#include <span>

#include "absl/container/fixed_array.h"
#include "kernels/cpu/parallel.h"
#include "kernels/routing_math.h"

namespace weft::cpu {
namespace {

constexpr int64_t kCyclesPerLogit = 20;

// Keeps the greatest of the ranks that it is offered, in order. Most lose to the last at once.
class Greatest {
 public:
  explicit Greatest(std::span<Rank> ranks) : ranks_(ranks) { std::ranges::fill(ranks, 0); }

  void Offer(Rank rank) {
    if (rank < ranks_.back()) return;
    size_t place = ranks_.size() - 1;
    for (; place > 0 && ranks_[place - 1] < rank; --place) ranks_[place] = ranks_[place - 1];
    ranks_[place] = rank;
  }

 private:
  std::span<Rank> ranks_;
};

void RoutePlainly(std::span<const float> logits, const RoutingRule& rule, std::span<Rank> chosen,
                  float* weights) {
  Greatest experts(chosen);
  for (int i = 0; i < std::ssize(logits); ++i) experts.Offer(ExpertRank(logits[i], i));
  const float largest = LogitOf(chosen[0]);
  TokenWeight total = 0;
  if (rule.renormalize) {
    for (const Rank rank : chosen) total += SoftmaxTerm(logits[TokenOf(rank)], largest);
  } else {
    for (const float logit : logits) total += SoftmaxTerm(logit, largest);
  }
  for (const Rank rank : chosen) {
    *weights++ = RoutingWeight(SoftmaxTerm(logits[TokenOf(rank)], largest), total) * rule.scale;
  }
}

void RouteByMerit(std::span<const float> logits, const RoutingRule& rule, std::span<Rank> chosen,
                  float* weights) {
  Affinities affinities = {logits.data(), rule};
  if (!rule.sigmoid) {
    Rank greatest = 0;
    for (const float logit : logits) greatest = std::max(greatest, ExpertRank(logit, 0));
    affinities.largest = LogitOf(greatest);
    for (const float logit : logits) affinities.total += SoftmaxTerm(logit, affinities.largest);
  }
  const int size = static_cast<int>(logits.size()) / rule.groups;
  const auto offer = [&](int group, Greatest& to) {
    for (int i = group * size; i < (group + 1) * size; ++i) to.Offer(affinities.MeritOf(i));
  };
  Rank best_groups[kMostExpertGroups];
  Greatest groups({best_groups, best_groups + rule.used_groups});
  for (int group = 0; group < rule.groups; ++group) {
    Rank two[2];
    Greatest members(two);
    if (rule.used_groups < rule.groups) offer(group, members);
    groups.Offer(GroupRank(two[0], two[1], group));
  }
  Greatest experts(chosen);
  for (int i = 0; i < rule.used_groups; ++i) offer(TokenOf(best_groups[i]), experts);

  float sum = 0;
  for (const Rank rank : chosen) sum += affinities.Of(TokenOf(rank));
  for (const Rank rank : chosen) *weights++ = affinities.WeightOf(TokenOf(rank), sum);
}

}  // namespace

void Route(ThreadPool& pool, ConstMatrix logits, const RoutingRule& rule, const Routes& routes,
           uint32_t* counts) {
  const int64_t token_cost = kCyclesPerLogit * logits.columns;
  ParallelRanges(pool, logits.rows, token_cost, [&](int64_t begin, int64_t end) {
    absl::FixedArray<Rank> chosen(rule.used);
    for (int64_t token = begin; token < end; ++token) {
      (rule.is_plain() ? RoutePlainly : RouteByMerit)({logits.Row(token), logits.Row(token + 1)},
                                                      rule, chosen,
                                                      routes.weights + token * rule.used);
      std::ranges::transform(chosen, routes.experts + token * rule.used, TokenOf);
    }
  });
  for (const int32_t expert : std::span(routes.experts, logits.rows * rule.used)) ++counts[expert];
}

}  // namespace weft::cpu
