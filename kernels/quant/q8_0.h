// Q8_0: value = scale * level, with signed 8-bit levels.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/float16.h"
#include "kernels/quant/levels.h"

namespace weft::quant {

struct Q8_0 {
  static constexpr int kSize = 32;

  Float16 scale;
  int8_t levels[kSize];

  void Decode(float* values) const {
    const float step = scale.ToFloat();
    for (int i = 0; i < kSize; ++i) values[i] = step * static_cast<float>(levels[i]);
  }

  static Q8_0 Encode(const float* values) {
    float largest = 0;
    for (int i = 0; i < kSize; ++i) largest = std::max(largest, std::abs(values[i]));
    const float step = largest / 127;
    const float inverse = InverseOrZero(step);
    Q8_0 block = {.scale = Float16::FromFloat(step)};
    for (int i = 0; i < kSize; ++i) {
      // Counting whole halves rounds ties away from zero, with no rounding error of its own.
      const int magnitude = (ToLevel(std::abs(values[i] * inverse) * 2, 254) + 1) / 2;
      block.levels[i] = static_cast<int8_t>(values[i] < 0 ? -magnitude : magnitude);
    }
    return block;
  }
};

}  // namespace weft::quant
