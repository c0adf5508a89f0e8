// IQ4_XS: 8 groups of 32 values with the levels of IQ4_NL, each group with a 6-bit scale around 32.
#pragma once

#include <cstdint>

#include "base/float16.h"
#include "kernels/quant/codebooks.h"
#include "kernels/quant/levels.h"

namespace weft::quant {

struct IQ4_XS {
  static constexpr int kSize = 256;

  Float16 scale;
  uint16_t group_high;   // A bit pair for each group.
  uint8_t group_low[4];  // A nibble for each.
  Nibbles codes[8];

  int Scale(int group) const {
    return ((group_low[group / 2] >> (group % 2 * 4)) & 15) |
           (((group_high >> (2 * group)) & 3) << 4);
  }

  void Decode(float* values) const {
    for (int group = 0; group < 8; ++group, values += 32) {
      const float step = scale.ToFloat() * static_cast<float>(Scale(group) - 32);
      DecodeCodes(codes[group], kIq4Levels, step, values);
    }
  }
};

}  // namespace weft::quant
