// Q2_K: 16 groups of 16 values with 2-bit levels, each group with a 4-bit scale and minimum.
#pragma once

#include <cstdint>

#include "base/float16.h"
#include "kernels/quant/k_search.h"

namespace weft::quant {

struct Q2_K {
  static constexpr int kSize = 256;

  uint8_t groups[16];  // The scale below the minimum.
  uint8_t low[2][32];  // Bit pair p of [h][i] is the level of value 128 * h + 32 * p + i.
  Float16 scale;
  Float16 minimum_scale;

  void Decode(float* values) const {
    for (int group = 0; group < 16; ++group) {
      const float step = scale.ToFloat() * static_cast<float>(groups[group] & 15);
      const float offset = minimum_scale.ToFloat() * static_cast<float>(groups[group] >> 4);
      const uint8_t* bytes = &low[group / 8][group % 2 * 16];
      const int shift = group / 2 % 4 * 2;
      for (int i = 0; i < 16; ++i) {
        values[16 * group + i] = step * static_cast<float>((bytes[i] >> shift) & 3) - offset;
      }
    }
  }

  static constexpr KShape kShape = {
      .group_size = 16, .level_bits = 2, .scale_bits = 4, .has_minimum = true};

  static Q2_K Pack(const KFit& fit) {
    Q2_K block = {.scale = fit.scale, .minimum_scale = fit.minimum_scale};
    for (int group = 0; group < 16; ++group) {
      block.groups[group] = fit.scales[group] | (fit.minimums[group] << 4);
    }
    fit.PackLevels(/*first=*/0, /*bits=*/2, /*run=*/32, block.low);
    return block;
  }
};

}  // namespace weft::quant
