// A group: 32 columns of a panel of quantized weights, as mul_mat_q's dot products see them.
#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu::WEFT_ISA {

inline constexpr int kQuads = ActivationBlock::kSize / 4;

// Which parts of Scales a format has, and what its levels mean.
struct Scheme {
  // How many quads' products pair_dots.h can sum in int16. Each adds two products, and activations
  // reach 127, so run * |level - middle| must be at most 128.
  int run;
  int middle = 0;  // The level that stands for zero: 8 or 16 in a run of 8, or 32 in a run of 4.
  int minimums = 0;
  bool has_multipliers = false;
  bool is_signed = false;
};

inline constexpr Scheme kSignedHalves = {.run = 4, .middle = 32, .has_multipliers = true};

// In a group of a strip, weight = scale * multiplier * (level - middle) + minimum.
struct Scales {
  Floats scale;
  Floats minimums[2];    // For the whole group, or for each half.
  Words multipliers[2];  // For each half, from AsMultipliers.
};

}  // namespace weft::cpu::WEFT_ISA
