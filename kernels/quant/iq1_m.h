// IQ1_M: the grid of IQ1_S, with a field for 16 values and a flip for each entry.
#pragma once

#include <cstdint>

#include "kernels/quant/iq1_s.h"

namespace weft::quant {

struct IQ1_M : GridFormat<Iq1Grid, Flips::kOfEntries, /*kItsFields=*/2, /*kItsFieldBits=*/3> {
  static constexpr float kUnit = 0.125F;
  static constexpr LevelTable kLevels = kIq1Levels;

  uint8_t low[8][4];
  uint16_t nibbles[8];  // For each entry, its index's three high bits and above them its flip.
  uint16_t fields[4];   // Those of two groups, and above them a nibble of the scale.

  Float16 Scale() const {
    uint32_t bits = 0;
    for (int i = 0; i < 4; ++i) bits |= (fields[i] >> 12) << (4 * i);
    return {static_cast<uint16_t>(bits)};
  }
  GridGroup Group(int i) const {
    GridGroup group = {.low = NumberIn(low[i]), .fields = (fields[i / 2] >> (i % 2 * 6)) & 63U};
    for (int e = 0; e < 4; ++e) {
      group.high |= ((nibbles[i] >> (4 * e)) & 7) << (3 * e);
      group.flips |= ((nibbles[i] >> (4 * e + 3)) & 1) << e;
    }
    return group;
  }
  void Decode(float* values) const { DecodeGrid(*this, values); }
};

}  // namespace weft::quant
