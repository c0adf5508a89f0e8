// IQ2_XXS: a grid of 256 entries of eight values, with seven signs each and a field for 32 values.
#pragma once

#include <cstdint>

#include "kernels/quant/grid.h"

namespace weft::quant {

struct IQ2_XXS : GridFormat<Iq2XxsGrid, Flips::kEvenSigns, /*kItsFields=*/1> {
  static constexpr float kUnit = 0.125F;
  static constexpr LevelTable kLevels = kSignedLevels<Grid>;

  Float16 scale;
  struct {
    uint8_t indices[4];
    uint8_t rest[4];  // 28 signs, and above them the field.
  } groups[8];

  Float16 Scale() const { return scale; }
  GridGroup Group(int i) const {
    const uint32_t rest = NumberIn(groups[i].rest);
    return {NumberIn(groups[i].indices), 0, CompleteSigns(rest), rest >> 28};
  }
  void Decode(float* values) const { DecodeGrid(*this, values); }
};

}  // namespace weft::quant
