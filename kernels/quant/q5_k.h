// Q5_K: Q4_K with a fifth bit in each level.
#pragma once

#include <cstdint>

#include "base/float16.h"
#include "kernels/quant/k_search.h"
#include "kernels/quant/q4_k.h"

namespace weft::quant {

struct Q5_K {
  static constexpr int kSize = 256;

  Float16 scale;
  Float16 minimum_scale;
  SixBitGroups groups;
  uint8_t high[32];    // Bit g of [i] belongs to value i in group g.
  uint8_t low[4][32];  // Nibble n of [p][i] belongs to value i in group 2 * p + n.

  void Decode(float* values) const {
    for (int group = 0; group < 8; ++group) {
      const float step = scale.ToFloat() * static_cast<float>(groups.Scale(group));
      const float offset = minimum_scale.ToFloat() * static_cast<float>(groups.Minimum(group));
      for (int i = 0; i < 32; ++i) {
        const int level =
            ((low[group / 2][i] >> (group % 2 * 4)) & 15) | (((high[i] >> group) & 1) << 4);
        values[32 * group + i] = step * static_cast<float>(level) - offset;
      }
    }
  }

  // Beside so many levels the groups' integers are coarse, and the nearest are seldom the best.
  static constexpr KShape kShape = {
      .group_size = 32, .level_bits = 5, .scale_bits = 6, .has_minimum = true, .reach = 2};

  static Q5_K Pack(const KFit& fit) {
    Q5_K block = {fit.scale, fit.minimum_scale, SixBitGroups::Of(fit)};
    fit.PackLevels(/*first=*/0, /*bits=*/4, /*run=*/32, block.low);
    fit.PackLevels(/*first=*/4, /*bits=*/1, /*run=*/32, block.high);
    return block;
  }
};

}  // namespace weft::quant
