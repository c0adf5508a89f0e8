// The operands of a gated DeltaNet layer, and the arithmetic that host and device code both call.
#pragma once

#include <cstddef>

#include "base/delta_net_shape.h"
#include "kernels/choice_math.h"
#include "kernels/views.h"

namespace weft {

// Each value head has a memory M of head_size by head_size, which starts as zeros. For each token:
//
// 1. Each channel becomes the silu of its convolution with the tokens before, or zeros before 0.
// 2. Each head's query q and key k are divided by sqrt(their sum of squares + epsilon), and q by
//    sqrt(head_size) too.
// 3. M *= Retention(interval, ...), and then M += k * transpose(sigmoid(strength) * (v - M'k)).
// 4. The head's output is M'q, where M' is M's transpose.
struct DeltaNet {
  DeltaNetShape shape;
  const float* convolution = nullptr;      // [tap][channel]. The last tap is the token's own.
  const float* interval_biases = nullptr;  // For each value head,
  const float* decay_rates = nullptr;      // as are these, which are negative.
  float epsilon = 0;
  std::byte* states = nullptr;  // The layer's. The layout inside one is the back end's own.
};

// A row for each token.
struct DeltaNetInputs {
  ConstMatrix queries;
  ConstMatrix keys;
  ConstMatrix values;
  ConstMatrix strengths;
  ConstMatrix intervals;
};

// e^-x for a positive x, down to 2^-40.
constexpr float ExpOfMinus(float x) {
  return static_cast<float>(WeightAfter(x > 0 ? x * HalvingsPerLogit(1) : 0)) / kLikeliestWeight;
}

// exp(rate * softplus(interval + bias)). It is finite exactly if the interval is.
constexpr float Retention(float interval, float bias, float rate) {
  const float x = interval + bias;
  // log(1 + t) = 2 * atanh(z), and z is at most a third.
  const float t = ExpOfMinus(x < 0 ? -x : x);
  const float z = t / (2 + t);
  float series = 0;
  for (int power = 15; power > 0; power -= 2) {
    series = series * (z * z) + 1 / static_cast<float>(power);
  }
  return ExpOfMinus(-rate * ((x > 0 ? x : 0) + 2 * z * series)) + x * 0;
}

}  // namespace weft
