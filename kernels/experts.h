// The plain values of a mixture of experts' operations.
#pragma once

#include <cstdint>

#include "base/expert_groups.h"
#include "kernels/views.h"

namespace weft {

// A token chooses the `used` experts with the greatest merits, the lower id on a tie, in that
// order. An expert's affinity is the softmax of the logits, or its own logit's sigmoid, and its
// merit is that plus its bias. The weights are `scale` times the chosen affinities, which
// `renormalize` first divides by their sum.
struct RoutingRule {
  int used = 0;
  bool renormalize = false;
  bool sigmoid = false;
  const float* biases = nullptr;  // In a back end's memory, one for each expert.
  // Experts form equal, consecutive groups, and only those in the `used_groups` best may be chosen.
  // A group's merit is the sum of its two greatest. Those groups have at least `used` experts.
  int groups = 1;
  int used_groups = 1;
  float scale = 1;

  // Then the logits stand in for the merits, which they rank alike.
  constexpr bool is_plain() const { return !sigmoid && biases == nullptr && used_groups == groups; }
};

// Each token's experts, in a back end's memory. Choice token * used + k is a token's k-th.
struct Routes {
  int32_t* experts = nullptr;  // For each choice.
  float* weights = nullptr;    // For each choice.
  int64_t tokens = 0;
  int used = 0;

  int64_t choices() const { return tokens * used; }
};

// What a mixture adds to a token's residual: `scale` times the sum, in this order, of each chosen
// expert's output times its weight, and the shared expert's times the sigmoid of its gate.
struct Mixture {
  Routes routes;
  ConstMatrix outputs;                  // A row for each choice.
  ConstMatrix shared;                   // A row for each token, or no data.
  const float* shared_gates = nullptr;  // One for each token. Without them, the factor is 1.
  float scale = 1;
};

}  // namespace weft
