#include "kernels/reference/routing.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "kernels/routing_math.h"

namespace weft::reference {
namespace {

void DropWorseGroups(const RoutingRule& rule, std::vector<Rank>& merits) {
  const auto size = static_cast<int64_t>(merits.size() / rule.groups);
  std::vector<Rank> groups;
  for (int group = 0; group < rule.groups; ++group) {
    const auto members = std::span(merits).subspan(group * size, size);
    std::ranges::sort(members, std::greater());
    groups.push_back(GroupRank(members[0], members[1], group));
  }
  std::ranges::sort(groups, std::greater());
  for (const Rank group : std::span(groups).subspan(rule.used_groups)) {
    std::fill_n(merits.begin() + TokenOf(group) * size, size, 0);
  }
}

}  // namespace

void Route(std::span<const float> logits, const RoutingRule& rule, std::span<int32_t> chosen,
           float* weights) {
  std::vector<Rank> ranks(logits.size());
  for (int i = 0; i < std::ssize(logits); ++i) ranks[i] = ExpertRank(logits[i], i);
  Affinities affinities = {logits.data(), rule, LogitOf(std::ranges::max(ranks))};
  for (const float logit : logits) affinities.total += SoftmaxTerm(logit, affinities.largest);
  if (!rule.is_plain()) {
    for (int i = 0; i < std::ssize(logits); ++i) ranks[i] = affinities.MeritOf(i);
    if (rule.used_groups < rule.groups) DropWorseGroups(rule, ranks);
  }
  std::ranges::sort(ranks, std::greater());
  std::transform(ranks.begin(), ranks.begin() + rule.used, chosen.begin(), TokenOf);

  if (rule.is_plain() && rule.renormalize) {
    affinities.total = 0;
    for (const int32_t i : chosen) affinities.total += SoftmaxTerm(logits[i], affinities.largest);
  }
  float sum = 0;
  for (const int32_t i : chosen) sum += affinities.Of(i);
  for (const int32_t i : chosen) {
    *weights++ = rule.is_plain() ? affinities.Of(i) * rule.scale : affinities.WeightOf(i, sum);
  }
}

}  // namespace weft::reference
