// Q5_1: value = scale * level + minimum, with 5-bit levels.
#pragma once

#include "base/float16.h"
#include "kernels/quant/levels.h"

namespace weft::quant {

struct Q5_1 {
  static constexpr int kSize = 32;

  Float16 scale;
  Float16 minimum;
  FifthBits high;
  Nibbles low;

  void Decode(float* values) const {
    const float step = scale.ToFloat();
    const float offset = minimum.ToFloat();
    const Levels levels = high.Above(low.Unpack());
    for (int i = 0; i < kSize; ++i) values[i] = step * static_cast<float>(levels[i]) + offset;
  }

  static Q5_1 Encode(const float* values) {
    const Fit fit = FitRange(values, 5);
    return {Float16::FromFloat(fit.scale), Float16::FromFloat(fit.minimum),
            FifthBits::Of(fit.levels), Nibbles::Of(fit.levels)};
  }
};

}  // namespace weft::quant
