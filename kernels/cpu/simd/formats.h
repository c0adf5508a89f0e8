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

inline constexpr Scheme kFourBits = {.run = 8, .minimums = 1};
inline constexpr Scheme kFiveBits = {.run = 4, .minimums = 1, .tile_tokens = 3};

// `count` bits of each byte, moved from bit `from` to bit `to`.
WEFT_INLINE Words ByteBits(Words bytes, int from, int count, int to = 0) {
  const Words moved = to > from ? bytes << (to - from) : bytes >> (from - to);
  return moved & (0x01010101U * ((1U << count) - 1) << to);
}

// The scale, the minimum and the low four bits. A format without a minimum is centred on kMiddle.
template <typename Block, int kMiddle = 0>
WEFT_INLINE Group UnpackNibbles(StripReader strip) {
  Group group;
  group.scale = strip.Half(offsetof(Block, scale));
  if constexpr (kMiddle == 0) {
    group.minimums[0] = strip.Half(offsetof(Block, minimum));
  } else {
    group.minimums[0] = group.scale * float{-kMiddle};
  }
  WEFT_UNROLL
  for (int quad = 0; quad < kQuads; ++quad) {
    group.levels[quad] = ByteBits(strip.Word(offsetof(Block, low), quad % 4), quad / 4 * 4, 4);
  }
  return group;
}

template <typename GgufBlock, int kMiddle = 0>
struct FourBitFormat {
  using Block = GgufBlock;
  static constexpr Scheme kScheme = kFourBits;
  static constexpr auto kPack = Interleave<Block, offsetof(Block, low)>;

  static WEFT_INLINE Group Unpack(StripReader strip, int) {
    return UnpackNibbles<Block, kMiddle>(strip);
  }
};

template <typename GgufBlock, int kMiddle = 0>
struct FiveBitFormat {
  using Block = GgufBlock;
  static constexpr Scheme kScheme = kFiveBits;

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

  static WEFT_INLINE Group Unpack(StripReader strip, int) {
    Group group = UnpackNibbles<Block, kMiddle>(strip);
    const Words high = strip.Word(offsetof(Block, high));
    WEFT_UNROLL
    for (int quad = 0; quad < kQuads; ++quad) {
      group.levels[quad] |= ByteBits(high, quad, 1, 4);
    }
    return group;
  }
};

using Q4_0 = FourBitFormat<quant::Q4_0, 8>;
using Q4_1 = FourBitFormat<quant::Q4_1>;
using Q5_0 = FiveBitFormat<quant::Q5_0, 16>;
using Q5_1 = FiveBitFormat<quant::Q5_1>;

struct Q8_0 {
  using Block = quant::Q8_0;
  static constexpr Scheme kScheme = {.run = 1, .is_signed = true};
  static constexpr auto kPack = Interleave<Block, offsetof(Block, levels)>;

  static WEFT_INLINE Group Unpack(StripReader strip, int) {
    Group group;
    group.scale = strip.Half(offsetof(Block, scale));
    WEFT_UNROLL
    for (int quad = 0; quad < kQuads; ++quad)
      group.levels[quad] = strip.Word(offsetof(Block, levels), quad);
    return group;
  }
};

}  // namespace weft::cpu::WEFT_ISA
