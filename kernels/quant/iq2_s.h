// IQ2_S: a grid of 1,024 entries of eight values, with all their signs and a field for 16 values.
#pragma once

#include <cstdint>

#include "kernels/quant/grid.h"

namespace weft::quant {

struct IQ2_S : GridFormat<Iq2SGrid, Flips::kSigns, /*kItsFields=*/2> {
  static constexpr float kUnit = 0.125F;
  static constexpr LevelTable kLevels = kSignedLevels<Grid>;

  Float16 scale;
  uint8_t low[8][4];
  uint8_t signs[8][4];
  uint8_t high[8];
  uint8_t fields[8];

  Float16 Scale() const { return scale; }
  GridGroup Group(int i) const {
    return {NumberIn(low[i]), high[i], NumberIn(signs[i]), fields[i]};
  }
  void Decode(float* values) const { DecodeGrid(*this, values); }
};

}  // namespace weft::quant
