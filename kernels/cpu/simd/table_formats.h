// How mul_mat_q packs and unpacks the formats whose four bits choose one of 16 levels.
#pragma once

#include <cstddef>

#include "kernels/cpu/simd/k_formats.h"
#include "kernels/quant/grid.h"
#include "kernels/quant/iq4_nl.h"
#include "kernels/quant/iq4_xs.h"
#include "kernels/quant/mxfp4.h"

namespace weft::cpu::WEFT_ISA {

// A format's levels, in the scheme that multiplies them fastest.
template <const quant::LevelTable& kLevels, bool kHasMultipliers = false>
class TableLevels {
 public:
  static constexpr Scheme kScheme = SchemeFor(quant::LargestLevel(kLevels), kHasMultipliers);

  static WEFT_INLINE Words Of(Words codes) { return LookUpBytes(&kStored, codes); }

 private:
  static constexpr quant::LevelTable kStored = [] {
    quant::LevelTable stored = kLevels;
    for (int8_t& level : stored) level = static_cast<int8_t>(level + ZeroLevel(kScheme));
    return stored;
  }();
};

template <typename GgufBlock, const quant::LevelTable& kLevels>
struct TableFormat {
  using Block = GgufBlock;
  static constexpr Scheme kScheme = TableLevels<kLevels>::kScheme;

  static WEFT_INLINE Words Levels(StripReader strip, int group, int quad) {
    const Words codes = strip.Word(offsetof(Block, codes), 4 * group + quad % 4);
    return TableLevels<kLevels>::Of(ByteBits(codes, quad / 4 * 4, 4));
  }
};

struct IQ4_NL : TableFormat<quant::IQ4_NL, quant::kIq4Levels> {
  static constexpr auto kPack = Interleave<Block, offsetof(Block, codes)>;

  static WEFT_INLINE Scales ScalesOf(StripReader strip, int) {
    return {.scale = strip.Half(offsetof(Block, scale))};
  }
};

struct IQ4_XS : TableFormat<quant::IQ4_XS, quant::kIq4Levels> {
  static constexpr auto kPack = Interleave<Block, offsetof(Block, group_low)>;

  static WEFT_INLINE Scales ScalesOf(StripReader strip, int group) {
    const Ints low = Bits(strip.Word(offsetof(Block, group_low)), 4 * group, 4);
    const Ints high = Bits(strip.Short(offsetof(Block, group_high)), 2 * group, 2);
    return {.scale = strip.Half(offsetof(Block, scale)) * ToFloats((low | (high << 4)) - 32)};
  }
};

struct MXFP4 : TableFormat<quant::MXFP4, quant::kMxfp4Levels> {
  static constexpr auto kPack = Interleave<Block, offsetof(Block, codes)>;

  // The two subnormal scales count as zero. Blocks of zeros have the smallest, and some processors
  // would take a hundred times as long over it.
  static WEFT_INLINE Scales ScalesOf(StripReader strip, int) {
    const Ints exponent = reinterpret_cast<Ints>(strip.Byte(offsetof(Block, exponent))) - 1;
    return {.scale = reinterpret_cast<Floats>(Max(exponent, Ints{}) << 23)};
  }
};

}  // namespace weft::cpu::WEFT_ISA
