// The passes over a whole row of logits. They have no branches, so that a compiler can vectorize
// them for each instruction set, and the order of their steps cannot change their results.
#pragma once

#include <cstdint>

#include "kernels/choice_math.h"

namespace weft {

// Not finite if any logit is not.
inline float LargestLogit(const float* logits, int64_t count) {
  uint32_t lowest = ~0U;
  uint32_t highest = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t order = OrderOf(logits[i]);
    lowest = order < lowest ? order : lowest;
    highest = order > highest ? order : highest;
  }
  return FromOrder(IsFiniteLogit(FromOrder(lowest)) ? highest : lowest);
}

// Returns their sum.
inline TokenWeight WeighLogits(const float* logits, int64_t count, float largest, float halvings,
                               TokenWeight* weights) {
  TokenWeight total = 0;
  for (int64_t i = 0; i < count; ++i) {
    total += weights[i] = WeightAfter((largest - logits[i]) * halvings);
  }
  return total;
}

struct LogitLoops {
  decltype(&LargestLogit) largest;
  decltype(&WeighLogits) weigh;
};

}  // namespace weft
