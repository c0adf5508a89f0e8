// Q4_0: value = scale * (level - 8), with 4-bit levels.
#pragma once

#include "base/float16.h"
#include "kernels/quant/levels.h"

namespace weft::quant {

struct Q4_0 {
  static constexpr int kSize = 32;

  Float16 scale;
  Nibbles low;

  void Decode(float* values) const {
    const float step = scale.ToFloat();
    const Levels levels = low.Unpack();
    for (int i = 0; i < kSize; ++i) values[i] = step * static_cast<float>(levels[i] - 8);
  }

  static Q4_0 Encode(const float* values) {
    const Fit fit = FitSymmetric(values, 4);
    return {Float16::FromFloat(fit.scale), Nibbles::Of(fit.levels)};
  }
};

}  // namespace weft::quant
