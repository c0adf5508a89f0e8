// IQ2_XS: a grid of 512 entries of eight values, with seven signs each and a field for 16 values.
#pragma once

#include <cstdint>

#include "kernels/quant/grid.h"

namespace weft::quant {

struct IQ2_XS : GridFormat<Iq2XsGrid, Flips::kEvenSigns, /*kItsFields=*/2> {
  static constexpr float kUnit = 0.125F;
  static constexpr LevelTable kLevels = kSignedLevels<Grid>;

  Float16 scale;
  uint16_t entries[8][4];  // An index of nine bits, and above it the signs.
  uint8_t fields[8];

  Float16 Scale() const { return scale; }
  GridGroup Group(int i) const {
    GridGroup group = {.fields = fields[i]};
    uint32_t sevens = 0;
    for (int e = 0; e < 4; ++e) {
      group.low |= uint64_t{entries[i][e] & 255U} << (8 * e);
      group.high |= ((entries[i][e] >> 8) & 1) << e;
      sevens |= (entries[i][e] >> 9) << (7 * e);
    }
    group.flips = CompleteSigns(sevens);
    return group;
  }
  void Decode(float* values) const { DecodeGrid(*this, values); }
};

}  // namespace weft::quant
