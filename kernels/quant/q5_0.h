// Q5_0: value = scale * (level - 16), with 5-bit levels.
#pragma once

#include "base/float16.h"
#include "kernels/quant/levels.h"

namespace weft::quant {

struct Q5_0 {
  static constexpr int kSize = 32;

  Float16 scale;
  FifthBits high;
  Nibbles low;

  void Decode(float* values) const {
    const float step = scale.ToFloat();
    const Levels levels = high.Above(low.Unpack());
    for (int i = 0; i < kSize; ++i) values[i] = step * static_cast<float>(levels[i] - 16);
  }

  static Q5_0 Encode(const float* values) {
    const Fit fit = FitSymmetric(values, 5);
    return {Float16::FromFloat(fit.scale), FifthBits::Of(fit.levels), Nibbles::Of(fit.levels)};
  }
};

}  // namespace weft::quant
