// How mul_mat_q packs and unpacks the formats with blocks of 32. quant/ describes their fields.
#pragma once

#include <cstddef>

#include "kernels/cpu/simd/interleave.h"
#include "kernels/cpu/simd/mul_mat_q.h"
#include "kernels/quant/q4_0.h"
#include "kernels/quant/q4_1.h"
#include "kernels/quant/q5_0.h"
#include "kernels/quant/q5_1.h"
#include "kernels/quant/q8_0.h"

namespace weft::cpu::WEFT_ISA {

inline constexpr Scheme kFourBitsWithMinimum = {.run = 8, .minimums = 1};
inline constexpr Scheme kFiveBitsWithMinimum = {.run = 4, .minimums = 1};

// `count` bits of each byte, moved from bit `from` to bit `to`.
WEFT_INLINE Words ByteBits(Words bytes, int from, int count, int to = 0) {
  const Words moved = to > from ? bytes << (to - from) : bytes >> (from - to);
  return moved & (0x01010101U * ((1U << count) - 1) << to);
}

template <typename GgufBlock, Scheme kItsScheme>
struct FourBitFormat {
  using Block = GgufBlock;
  static constexpr Scheme kScheme = kItsScheme;
  static constexpr auto kPack = Interleave<Block, offsetof(Block, low)>;

  static WEFT_INLINE Words Levels(StripReader strip, int, int quad) {
    return ByteBits(strip.Word(offsetof(Block, low), quad % 4), quad / 4 * 4, 4);
  }

  static WEFT_INLINE Scales ScalesOf(StripReader strip, int) {
    Scales scales = {};
    scales.scale = strip.Half(offsetof(Block, scale));
    if constexpr (kScheme.minimums == 1) scales.minimums[0] = strip.Half(offsetof(Block, minimum));
    return scales;
  }
};

template <typename Block, Scheme kItsScheme>
struct FiveBitFormat : FourBitFormat<Block, kItsScheme> {
  // Also moves the fifth bit of level 4 * q + b to bit q of byte b, a shift away from its level.
  static void Pack(const std::byte* rows, int64_t row_bytes, std::byte* panel) {
    Interleave<Block, offsetof(Block, high)>(rows, row_bytes, panel);
    for (int64_t at = offsetof(Block, high); at < row_bytes; at += sizeof(Block)) {
      for (int strip = 0; strip < kStrips; ++strip) {
        std::byte* word = panel + kPanelRows * at + strip * sizeof(Words);
        Words moved = {};
        WEFT_UNROLL
        for (int quad = 0; quad < kQuads; ++quad) {
          // The multiplication puts copies of four bits 7 apart, so that bit b starts byte b.
          moved |= ByteBits(((Load<Words>(word) >> (4 * quad)) & 15) * 0x204081, 0, 1) << quad;
        }
        Store(moved, word);
      }
    }
  }
  static constexpr auto kPack = Pack;

  static WEFT_INLINE Words Levels(StripReader strip, int group, int quad) {
    return FourBitFormat<Block, kItsScheme>::Levels(strip, group, quad) |
           ByteBits(strip.Word(offsetof(Block, high)), quad, 1, 4);
  }
};

using Q4_0 = FourBitFormat<quant::Q4_0, Scheme{.run = 8, .middle = 8}>;
using Q4_1 = FourBitFormat<quant::Q4_1, kFourBitsWithMinimum>;
using Q5_0 = FiveBitFormat<quant::Q5_0, Scheme{.run = 8, .middle = 16}>;
using Q5_1 = FiveBitFormat<quant::Q5_1, kFiveBitsWithMinimum>;

struct Q8_0 {
  using Block = quant::Q8_0;
  static constexpr Scheme kScheme = {.run = 1, .is_signed = true};
  static constexpr auto kPack = Interleave<Block, offsetof(Block, levels)>;

  static WEFT_INLINE Words Levels(StripReader strip, int, int quad) {
    return AsSignedLevels(strip.Word(offsetof(Block, levels), quad));
  }

  static WEFT_INLINE Scales ScalesOf(StripReader strip, int) {
    return {.scale = strip.Half(offsetof(Block, scale))};
  }
};

}  // namespace weft::cpu::WEFT_ISA
