// IQ1_S: a grid of 2,048 entries of eight values from -1 to 1. A group has one field, and moves all
// its values up or down by an eighth.
#pragma once

#include <cstdint>

#include "kernels/quant/grid.h"

namespace weft::quant {

inline constexpr LevelTable kIq1Levels =
    LevelsOf<Iq1Grid>([](int value, bool flipped) { return 8 * value + (flipped ? -1 : 1); });

struct IQ1_S : GridFormat<Iq1Grid, Flips::kOfGroup, /*kItsFields=*/1, /*kItsFieldBits=*/3> {
  static constexpr float kUnit = 0.125F;
  static constexpr LevelTable kLevels = kIq1Levels;

  Float16 scale;
  uint8_t low[8][4];
  uint16_t rests[8];  // The indices' 12 high bits, then the field, then the flip.

  Float16 Scale() const { return scale; }
  GridGroup Group(int i) const {
    const uint32_t rest = rests[i];
    return {NumberIn(low[i]), rest & 0xFFF, rest >> 15, (rest >> 12) & 7};
  }
  void Decode(float* values) const { DecodeGrid(*this, values); }
};

}  // namespace weft::quant
