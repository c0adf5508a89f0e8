// The online softmax, and the merge of two. Every kernel takes its arithmetic from here.
#pragma once

#include <cfloat>

#include "kernels/cuda/device/logistic.h"

namespace weft::cuda::attention {

// With sums of the values, each weighted by 2^(score - maximum), it is a softmax over some keys.
struct Normalizer {
  float maximum = -FLT_MAX;  // Finite, so that a softmax over no keys merges without a NaN.
  float denominator = 0;     // The sum of the weights.
};

// Adds a softmax over later keys to one over earlier keys. If either has none, nothing is rounded.
class Merge {
 public:
  WEFT_DEVICE Merge(Normalizer& total, const Normalizer& later) {
    const float maximum = fmaxf(total.maximum, later.maximum);
    keep_ = Exp2(total.maximum - maximum);
    add_ = Exp2(later.maximum - maximum);
    total = {maximum, (*this)(total.denominator, later.denominator)};
  }

  WEFT_DEVICE float operator()(float total, float later) const {
    return fmaf(later, add_, total * keep_);
  }

 private:
  float keep_;
  float add_;
};

// What turns a finished softmax's sums into outputs.
WEFT_DEVICE float OutputFactor(const Normalizer& total, const float* sinks, int head) {
  const float sunk = sinks != nullptr ? Exp2(fmaf(sinks[head], kLog2OfE, -total.maximum)) : 0;
  return 1 / (total.denominator + sunk);
}

// Adding 0 drops the sign of a zero, which is all that a masked value could have changed.
WEFT_DEVICE float Output(float sum, float factor) { return fmaf(sum, factor, 0); }

// The score that stands for x, as AttendArguments has it.
WEFT_DEVICE float Capped(float x, float cap) {
  return fmaf(Reciprocal(1 + Exp2(x)), -2 * cap, cap);
}

// The first position that a query at `position` sees.
WEFT_DEVICE int WindowStart(int position, int window) { return Max(position - (window - 1), 0); }

}  // namespace weft::cuda::attention
