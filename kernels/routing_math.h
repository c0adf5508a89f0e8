// The arithmetic of routing, which host and device code both call. Like choice_math.h it has only
// integers and correctly rounded operations, and its sums do not depend on their order.
#pragma once

#include <limits>

#include "kernels/choice_math.h"
#include "kernels/experts.h"

namespace weft {

// A token chooses the experts of the greatest ranks; TokenOf gives a rank's expert. No rank is 0.
// Logits that are not finite all rank as infinity, so the greatest rank says if there is one.
constexpr Rank ExpertRank(float logit, int expert) {
  return RankOf(IsFiniteLogit(logit) ? logit : std::numeric_limits<float>::infinity(), expert);
}

// exp(logit - largest) in fixed point, where `largest` is LogitOf the token's greatest rank. All of
// a token's are 0 if any of its logits is not finite.
constexpr TokenWeight SoftmaxTerm(float logit, float largest) {
  return WeightAfter((largest - logit) * HalvingsPerLogit(1));
}

// A chosen expert's weight. `total` sums all the token's terms or, to renormalize, the chosen ones.
constexpr float RoutingWeight(TokenWeight term, TokenWeight total) {
  if (total == 0) return std::numeric_limits<float>::quiet_NaN();
  return static_cast<float>(term) / static_cast<float>(total);
}

// The softmax of x against 0. It is finite exactly if x is.
constexpr float Sigmoid(float x) {
  if (!IsFiniteLogit(x)) return std::numeric_limits<float>::quiet_NaN();
  const float largest = x > 0 ? x : 0;
  const TokenWeight term = SoftmaxTerm(x, largest);
  return RoutingWeight(term, term + SoftmaxTerm(0, largest));
}

// One token's experts under a rule that is not plain. `largest` and `total` are its softmax's.
struct Affinities {
  const float* logits;
  const RoutingRule& rule;
  float largest = 0;
  TokenWeight total = 0;

  constexpr float Of(int expert) const {
    return rule.sigmoid ? Sigmoid(logits[expert])
                        : RoutingWeight(SoftmaxTerm(logits[expert], largest), total);
  }
  constexpr Rank MeritOf(int expert) const {
    return ExpertRank(Of(expert) + (rule.biases != nullptr ? rule.biases[expert] : 0), expert);
  }
  // `sum` is of the chosen experts' affinities, added in their order.
  constexpr float WeightOf(int expert, float sum) const {
    return (rule.renormalize ? Of(expert) / (sum + 1e-20F) : Of(expert)) * rule.scale;
  }
};

// From the two greatest merits of its experts.
constexpr Rank GroupRank(Rank best, Rank second, int group) {
  return ExpertRank(LogitOf(best) + LogitOf(second), group);
}

}  // namespace weft
