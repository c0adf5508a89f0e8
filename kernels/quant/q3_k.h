// Q3_K: 16 groups of 16 values with 3-bit levels around 4, each group with a 6-bit scale around 32.
#pragma once

#include <cstdint>

#include "base/float16.h"
#include "kernels/quant/k_search.h"

namespace weft::quant {

struct Q3_K {
  static constexpr int kSize = 256;

  uint8_t high[32];       // Bit b of [i] belongs to value 32 * b + i.
  uint8_t low[2][32];     // Bit pair p of [h][i] belongs to value 128 * h + 32 * p + i.
  uint8_t group_low[8];   // Nibble n of [i] belongs to group 8 * n + i.
  uint8_t group_high[4];  // Bit pair p of [i] belongs to group 4 * p + i.
  Float16 scale;

  int Scale(int group) const {
    return ((group_low[group % 8] >> (group / 8 * 4)) & 15) |
           (((group_high[group % 4] >> (group / 4 * 2)) & 3) << 4);
  }

  void Decode(float* values) const {
    for (int group = 0; group < 16; ++group) {
      const float step = scale.ToFloat() * static_cast<float>(Scale(group) - 32);
      const int first = group % 2 * 16;
      for (int i = 0; i < 16; ++i) {
        const int level = ((low[group / 8][first + i] >> (group / 2 % 4 * 2)) & 3) |
                          (((high[first + i] >> (group / 2)) & 1) << 2);
        values[16 * group + i] = step * static_cast<float>(level - 4);
      }
    }
  }

  // Few levels and no minimum make clipping most tempting here.
  static constexpr KShape kShape = {
      .group_size = 16, .level_bits = 3, .scale_bits = 6, .has_minimum = false, .emphasis = 0.5F};

  static Q3_K Pack(const KFit& fit) {
    Q3_K block = {.scale = fit.scale};
    for (int group = 0; group < 16; ++group) {
      const int stored = fit.scales[group] + 32;
      block.group_low[group % 8] |= (stored & 15) << (group / 8 * 4);
      block.group_high[group % 4] |= (stored >> 4) << (group / 4 * 2);
    }
    fit.PackLevels(/*first=*/0, /*bits=*/2, /*run=*/32, block.low);
    fit.PackLevels(/*first=*/2, /*bits=*/1, /*run=*/32, block.high);
    return block;
  }
};

}  // namespace weft::quant
