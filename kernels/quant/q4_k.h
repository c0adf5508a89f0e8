// Q4_K: 8 groups of 32 values with 4-bit levels, each group with a 6-bit scale and minimum.
#pragma once

#include <cstdint>

#include "base/float16.h"
#include "kernels/quant/k_search.h"

namespace weft::quant {

// Groups 0 to 3 have the low six bits of a byte of `scales` and of `minimums`. Groups 4 to 7 have
// the two bits left over there, above a nibble of `rest`.
struct SixBitGroups {
  uint8_t scales[4];
  uint8_t minimums[4];
  uint8_t rest[4];

  static SixBitGroups Of(const KFit& fit) {
    SixBitGroups groups;
    for (int i = 0; i < 4; ++i) {
      groups.scales[i] = fit.scales[i] | ((fit.scales[i + 4] >> 4) << 6);
      groups.minimums[i] = fit.minimums[i] | ((fit.minimums[i + 4] >> 4) << 6);
      groups.rest[i] = (fit.scales[i + 4] & 15) | ((fit.minimums[i + 4] & 15) << 4);
    }
    return groups;
  }

  int Scale(int group) const { return Unpack(scales, 0, group); }
  int Minimum(int group) const { return Unpack(minimums, 4, group); }

  int Unpack(const uint8_t* bytes, int rest_shift, int group) const {
    if (group < 4) return bytes[group] & 63;
    return ((rest[group - 4] >> rest_shift) & 15) | ((bytes[group - 4] >> 6) << 4);
  }
};

struct Q4_K {
  static constexpr int kSize = 256;

  Float16 scale;
  Float16 minimum_scale;
  SixBitGroups groups;
  uint8_t low[4][32];  // Nibble n of [p][i] is the level of value i in group 2 * p + n.

  void Decode(float* values) const {
    for (int group = 0; group < 8; ++group) {
      const float step = scale.ToFloat() * static_cast<float>(groups.Scale(group));
      const float offset = minimum_scale.ToFloat() * static_cast<float>(groups.Minimum(group));
      for (int i = 0; i < 32; ++i) {
        const int level = (low[group / 2][i] >> (group % 2 * 4)) & 15;
        values[32 * group + i] = step * static_cast<float>(level) - offset;
      }
    }
  }

  static constexpr KShape kShape = {
      .group_size = 32, .level_bits = 4, .scale_bits = 6, .has_minimum = true};

  static Q4_K Pack(const KFit& fit) {
    Q4_K block = {fit.scale, fit.minimum_scale, SixBitGroups::Of(fit)};
    fit.PackLevels(/*first=*/0, /*bits=*/4, /*run=*/32, block.low);
    return block;
  }
};

}  // namespace weft::quant
