// How mul_mat_q packs and unpacks the K formats, whose blocks are eight groups of 32. quant/
// describes their fields.
#pragma once

#include <cstddef>

#include "kernels/cpu/simd/formats.h"
#include "kernels/quant/q2_k.h"
#include "kernels/quant/q3_k.h"
#include "kernels/quant/q4_k.h"
#include "kernels/quant/q5_k.h"
#include "kernels/quant/q6_k.h"

namespace weft::cpu::WEFT_ISA {

// `count` bits of each lane, from bit `first` on.
WEFT_INLINE Ints Bits(Words words, int first, int count) {
  return reinterpret_cast<Ints>((words >> first) & ((1U << count) - 1));
}

// The same from byte `index` of a field.
WEFT_INLINE Ints BitsOfByte(StripReader strip, size_t field, int index, int first, int count) {
  return Bits(strip.Word(field, index / 4), index % 4 * 8 + first, count);
}

struct Q2_K {
  using Block = quant::Q2_K;
  static constexpr Scheme kScheme = {.run = 4, .minimums = 2, .has_multipliers = true};
  static constexpr auto kPack = Interleave<Block, 0, offsetof(Block, scale)>;

  static WEFT_INLINE Scales ScalesOf(StripReader strip, int group) {
    Scales scales = {};
    scales.scale = strip.Half(offsetof(Block, scale));
    WEFT_UNROLL
    for (int half = 0; half < 2; ++half) {
      constexpr size_t kField = offsetof(Block, groups);
      scales.multipliers[half] = AsMultipliers(BitsOfByte(strip, kField, 2 * group + half, 0, 4));
      scales.minimums[half] = -strip.Half(offsetof(Block, minimum_scale)) *
                              ToFloats(BitsOfByte(strip, kField, 2 * group + half, 4, 4));
    }
    return scales;
  }

  static WEFT_INLINE Words Levels(StripReader strip, int group, int quad) {
    const Words low = strip.Word(offsetof(Block, low), group / 4 * kQuads + quad);
    return ByteBits(low, group % 4 * 2, 2);
  }
};

struct Q3_K {
  using Block = quant::Q3_K;
  static constexpr Scheme kScheme = kSignedHalves;
  static constexpr auto kPack = Interleave<Block, 0, offsetof(Block, scale)>;

  // Eight times a level around 4 is a level around 32.
  static WEFT_INLINE Scales ScalesOf(StripReader strip, int group) {
    Scales scales = {};
    scales.scale = strip.Half(offsetof(Block, scale)) * 0.125F;
    WEFT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int i = 2 * group + half;
      const Ints low = BitsOfByte(strip, offsetof(Block, group_low), i % 8, i / 8 * 4, 4);
      const Ints high = BitsOfByte(strip, offsetof(Block, group_high), i % 4, i / 4 * 2, 2);
      scales.multipliers[half] = AsMultipliers((low | (high << 4)) - 32);
    }
    return scales;
  }

  static WEFT_INLINE Words Levels(StripReader strip, int group, int quad) {
    const Words low = strip.Word(offsetof(Block, low), group / 4 * kQuads + quad);
    const Words high = strip.Word(offsetof(Block, high), quad);
    return ByteBits(low, group % 4 * 2, 2, 3) | ByteBits(high, group, 1, 5);
  }
};

template <typename GgufBlock, bool kHasFifthBit>
struct SixBitGroupFormat {
  using Block = GgufBlock;
  static constexpr Scheme kScheme = kHasFifthBit ? kFiveBitsWithMinimum : kFourBitsWithMinimum;
  static constexpr auto kPack = Interleave<Block, offsetof(Block, groups)>;

  // A group's scale (kind 0) or minimum (kind 1).
  static WEFT_INLINE Floats SixBits(StripReader strip, int kind, int group) {
    const Words bytes = strip.Word(offsetof(Block, groups), kind);
    if (group < 4) return ToFloats(Bits(bytes, 8 * group, 6));
    const Words rest = strip.Word(offsetof(Block, groups), 2);
    const Words joined = ByteBits(rest, 4 * kind, 4) | ByteBits(bytes, 6, 2, 4);
    return ToFloats(Bits(joined, 8 * (group - 4), 8));
  }

  // The products of scales have 17 significant bits, so f32 holds them exactly.
  static WEFT_INLINE Scales ScalesOf(StripReader strip, int group) {
    Scales scales = {};
    scales.scale = strip.Half(offsetof(Block, scale)) * SixBits(strip, 0, group);
    scales.minimums[0] = -strip.Half(offsetof(Block, minimum_scale)) * SixBits(strip, 1, group);
    return scales;
  }

  static WEFT_INLINE Words Levels(StripReader strip, int group, int quad) {
    const Words low = strip.Word(offsetof(Block, low), group / 2 * kQuads + quad);
    Words levels = ByteBits(low, group % 2 * 4, 4);
    if constexpr (kHasFifthBit) {
      levels |= ByteBits(strip.Word(offsetof(Block, high), quad), group, 1, 4);
    }
    return levels;
  }
};

using Q4_K = SixBitGroupFormat<quant::Q4_K, false>;
using Q5_K = SixBitGroupFormat<quant::Q5_K, true>;

struct Q6_K {
  using Block = quant::Q6_K;
  static constexpr Scheme kScheme = kSignedHalves;
  static constexpr auto kPack = Interleave<Block, 0, offsetof(Block, scale)>;

  static WEFT_INLINE Scales ScalesOf(StripReader strip, int group) {
    Scales scales = {};
    scales.scale = strip.Half(offsetof(Block, scale));
    WEFT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int i = 2 * group + half;
      const Words on_top = strip.Word(offsetof(Block, groups), i / 4) << (24 - i % 4 * 8);
      scales.multipliers[half] = AsMultipliers(reinterpret_cast<Ints>(on_top) >> 24);
    }
    return scales;
  }

  static WEFT_INLINE Words Levels(StripReader strip, int group, int quad) {
    const Words low = strip.Word(offsetof(Block, low), (group / 4 * 2 + group % 2) * kQuads + quad);
    const Words high = strip.Word(offsetof(Block, high), group / 4 * kQuads + quad);
    return ByteBits(low, group / 2 % 2 * 4, 4) | ByteBits(high, group % 4 * 2, 2, 4);
  }
};

}  // namespace weft::cpu::WEFT_ISA
