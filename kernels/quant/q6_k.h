// Q6_K: 16 groups of 16 values with 6-bit levels around 32, each group with a signed 8-bit scale.
#pragma once

#include <cstdint>

#include "base/float16.h"
#include "kernels/quant/k_search.h"

namespace weft::quant {

struct Q6_K {
  static constexpr int kSize = 256;

  uint8_t low[2][64];   // Nibble n of [h][i] belongs to value 128 * h + 64 * n + i.
  uint8_t high[2][32];  // Bit pair p of [h][i] belongs to value 128 * h + 32 * p + i.
  int8_t groups[16];
  Float16 scale;

  void Decode(float* values) const {
    for (int group = 0; group < 16; ++group) {
      const float step = scale.ToFloat() * static_cast<float>(groups[group]);
      const uint8_t* nibbles = &low[group / 8][group % 4 * 16];
      const uint8_t* pairs = &high[group / 8][group % 2 * 16];
      for (int i = 0; i < 16; ++i) {
        const int level = ((nibbles[i] >> (group / 4 % 2 * 4)) & 15) |
                          (((pairs[i] >> (group / 2 % 4 * 2)) & 3) << 4);
        values[16 * group + i] = step * static_cast<float>(level - 32);
      }
    }
  }

  static constexpr KShape kShape = {
      .group_size = 16, .level_bits = 6, .scale_bits = 8, .has_minimum = false};

  static Q6_K Pack(const KFit& fit) {
    Q6_K block = {.scale = fit.scale};
    for (int group = 0; group < 16; ++group) {
      block.groups[group] = static_cast<int8_t>(fit.scales[group]);
    }
    fit.PackLevels(/*first=*/0, /*bits=*/4, /*run=*/64, block.low);
    fit.PackLevels(/*first=*/4, /*bits=*/2, /*run=*/32, block.high);
    return block;
  }
};

}  // namespace weft::quant
