// How the grid types, IQ1 to IQ3, lie on the device. quant/grid.h names their parts.
#pragma once

#include <bit>

#include "kernels/cuda/matmul/formats.h"
#include "kernels/quant/iq1_m.h"
#include "kernels/quant/iq1_s.h"
#include "kernels/quant/iq2_s.h"
#include "kernels/quant/iq2_xs.h"
#include "kernels/quant/iq2_xxs.h"
#include "kernels/quant/iq3_s.h"
#include "kernels/quant/iq3_xxs.h"

namespace weft::cuda::matmul {

// The low bytes of the entries' indices: row g's, and then row g + 8's. Codes become Bytes, which
// are magnitudes in a type with signs.
template <typename Block>
struct GridIndices {
  // Levels are this many bits larger than in the type, to keep small weights from being subnormal.
  static constexpr int kShift = 7 - std::bit_width<unsigned>(quant::LargestLevel(Block::kLevels));
  static constexpr int kLowBits = Block::kEntries / 4;
  static constexpr int kHighBits = 0;
  static constexpr int kMiddle = Block::kHasSigns ? 0 : 128 >> kShift;
  static constexpr int kUnitExponent = kShift - 24;
  static constexpr int kSecondRowShift = 0;
};

// All else of a run. Any signs come first, a word for each row. Then each row has the high bits of
// its indices, and above them the rest of its FoldedGroup.
template <typename Block>
struct GridScales {
  static constexpr bool kHasMinimum = false;
  static constexpr int kSignWords = Block::kHasSigns ? 2 : 0;
  static constexpr int kRowBits = Block::kHighBits + Block::kRestBits;
  static constexpr int kLaneBits = 32 * kSignWords + 2 * kRowBits;
  static constexpr int kCommonWords = 1;
  static constexpr int kScaleFieldBits = Block::kFieldBits + 1;
  static constexpr int kMinimumExponent = 0;
};

template <typename Block>
struct Grid : Format<GridIndices<Block>, GridScales<Block>> {};

}  // namespace weft::cuda::matmul
