// IQ3_S: a grid of 512 entries of four values, with all their signs and a field for 32 values.
#pragma once

#include <cstdint>

#include "kernels/quant/grid.h"

namespace weft::quant {

struct IQ3_S : GridFormat<Iq3SGrid, Flips::kSigns, /*kItsFields=*/1> {
  static constexpr float kUnit = 1;
  static constexpr LevelTable kLevels = kSignedLevels<Grid>;

  Float16 scale;
  uint8_t low[8][8];
  uint8_t high[8];
  uint8_t signs[8][4];
  uint8_t fields[4];  // A nibble for each group.

  Float16 Scale() const { return scale; }
  GridGroup Group(int i) const {
    return {NumberIn(low[i]), high[i], NumberIn(signs[i]), (NumberIn(fields) >> (4 * i)) & 15};
  }
  void Decode(float* values) const { DecodeGrid(*this, values); }
};

}  // namespace weft::quant
