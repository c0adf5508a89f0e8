// The search that the K formats' encoders share. A block of 256 values is cut into groups, and
//   value = scale * group's scale * level - minimum scale * group's minimum,
// where the block's two scales are f16 and the rest are small integers.
#pragma once

#include <cstdint>

#include "base/float16.h"

namespace weft::quant {

struct KShape {
  int group_size;  // 16 or 32.
  int level_bits;
  int scale_bits;    // Of a group's scale, and of its minimum.
  bool has_minimum;  // If so the integers start at 0. Otherwise they lie around it.
  // A value of r times its group's mean magnitude counts 1 + r + emphasis * r * r times. Plain
  // least squares would clip the largest values, and so shrink the whole matrix.
  float emphasis = 0;
  int reach = 1;  // How far from the nearest a group's scale and minimum are tried.
};

struct KFit {
  Float16 scale;
  Float16 minimum_scale;
  int scales[16];
  int minimums[16];
  uint8_t levels[256];  // Counted from the lowest.

  // Puts `bits` bits of every level, from bit `first` up, into `bytes`, which must be zero. Each
  // run of `run` levels goes across as many bytes, above the run before it until those are full.
  void PackLevels(int first, int bits, int run, void* bytes) const;
};

// `importance` multiplies each value's squared error, and may be null. The result depends only on
// the arguments, on every processor. Values too large for the format give a scale that is not
// finite.
KFit FitKBlock(const float* values, const float* importance, const KShape& shape);

}  // namespace weft::quant
