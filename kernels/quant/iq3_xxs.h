// IQ3_XXS: a grid of 256 entries of four values, with seven signs for eight and a field for 32.
#pragma once

#include <cstdint>

#include "kernels/quant/grid.h"

namespace weft::quant {

struct IQ3_XXS : GridFormat<Iq3XxsGrid, Flips::kEvenSigns, /*kItsFields=*/1> {
  // The grid's values are all even. Halved, more of their products fit in an int16.
  static constexpr float kUnit = 0.5F;
  static constexpr LevelTable kLevels = kSignedLevels<Grid, 2>;

  Float16 scale;
  uint8_t indices[8][8];
  uint8_t rests[8][4];  // 28 signs, and above them the field.

  Float16 Scale() const { return scale; }
  GridGroup Group(int i) const {
    const uint32_t rest = NumberIn(rests[i]);
    return {NumberIn(indices[i]), 0, CompleteSigns(rest), rest >> 28};
  }
  void Decode(float* values) const { DecodeGrid(*this, values); }
};

}  // namespace weft::quant
