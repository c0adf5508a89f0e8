// How each type's weights lie on the device. repack.h writes this layout and decode.h reads it.
//
// A matrix is cut into strips of 16 rows, and a strip into chunks of 128 columns. Lane 4 g + t of a
// warp owns a run of 32 columns, the chunk's t-th, in rows g and g + 8. So it needs only that run's
// scales, and each step of the tensor cores takes four columns from every run.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/types.h"

namespace weft::cuda::matmul {

inline constexpr int kStripRows = 16;
inline constexpr int kChunkColumns = 128;
inline constexpr int kRunColumns = 32;
inline constexpr int kHalfSteps = 4;  // In half a chunk.

// ---- Levels. A lane has one word for each bit of a level in each half of a chunk. ----

// A plane of low bits and one of high bits. The f16 values up to 2^-13 are their own bits times
// 2^-24, so masking a level out of a word converts it. Row g's levels end at bit 6, and row g + 8's
// at bit 10, where they count 16 times as much.
template <int kLow, int kHigh = 0>
struct Planes {
  static constexpr int kLowBits = kLow;
  static constexpr int kHighBits = kHigh;
  static constexpr int kMiddle = 1 << (kLow + kHigh - 1);  // Of a type without minimums.
  static constexpr int kLowestBit = 7 - kLow - kHigh;
  static constexpr int kUnitExponent = kLowestBit - 24;  // Of row g's levels.
  static constexpr int kSecondRowShift = 4;
};

struct Bytes {
  static constexpr int kLowBits = 8;
  static constexpr int kHighBits = 0;
  static constexpr int kMiddle = 128;
  static constexpr int kUnitExponent = -24;
  static constexpr int kSecondRowShift = 0;
};

// Codes of IQ4's levels, which become Bytes. A word is a step: four nibbles for each row.
struct Iq4Codes : Bytes {
  static constexpr int kLowBits = 4;
};

// MXFP4's floats, whose bits are those of small f16 values. A word is a step, and a byte a column.
// Row g's bits are where an f16's high byte has them, 7 and 3 to 1. Row g + 8's are 0 and 6 to 4.
struct SmallFloats {
  static constexpr int kLowBits = 4;
  static constexpr int kHighBits = 0;
  static constexpr int kMiddle = 0;
  static constexpr int kUnitExponent = -15;
  static constexpr int kSecondRowShift = 0;
};

// The weights themselves.
struct Halves {
  static constexpr int kLowBits = 16;
  static constexpr int kHighBits = 0;
  static constexpr int kUnitExponent = 0;
};

// ---- Scales. A word holds row g's below row g + 8's. Each lane has bits of its own, and in types
// with blocks of 256 four lanes have words in common, for two chunks. ----

struct NoScales {
  static constexpr int kLaneBits = 0;
  static constexpr int kCommonWords = 0;
};

// weight = scale * level + minimum, or scale * (level - middle level).
template <bool kMinimum>
struct RunScales {
  static constexpr bool kHasMinimum = kMinimum;
  static constexpr int kLaneBits = kMinimum ? 64 : 32;
  static constexpr int kCommonWords = 0;
  static constexpr int kScaleFieldBits = 0;
  static constexpr int kMinimumExponent = 0;
};
using RunScale = RunScales<false>;
using RunRange = RunScales<true>;

// A scale that is a power of two: the high byte of each row's f16.
struct RunPower : RunScale {
  static constexpr int kLaneBits = 16;
};

// The same, where a group's scale and minimum are the common ones times fields of `kBits` bits.
// Without a minimum the field is signed, around its middle.
template <int kBits, int kColumns, bool kMinimum>
struct GroupScales {
  static constexpr bool kHasMinimum = kMinimum;
  static constexpr int kFieldBits = kBits;
  static constexpr int kGroups = kRunColumns / kColumns;
  static constexpr int kRowBits = kBits * kGroups * (kMinimum ? 2 : 1);  // At most 16.
  static constexpr int kLaneBits = 2 * kRowBits;
  static constexpr int kCommonWords = kMinimum ? 2 : 1;
  static constexpr int kScaleFieldBits = kMinimum ? kBits : kBits - 1;  // Of its magnitude.
  // The common minimum is stored this much larger, or it would lose bits as a subnormal.
  static constexpr int kMinimumExponent = 14;
};
template <int kBits, int kColumns>
using GroupScale = GroupScales<kBits, kColumns, false>;
template <int kBits, int kColumns>
using GroupRange = GroupScales<kBits, kColumns, true>;

// ---- Formats ----

// A chunk's body is the levels of its halves and then the lanes' scales. Common words lie between
// the two bodies that they serve, so that either chunk is one span of memory.
template <typename LevelsKind, typename ScalesKind>
struct Format {
  using Levels = LevelsKind;
  using Scales = ScalesKind;

  static constexpr int kHighPlaneOffset = 4 * kWarpLanes * Levels::kLowBits;
  static constexpr int kHalfBytes = kHighPlaneOffset + 4 * kWarpLanes * Levels::kHighBits;
  // A lane's own bits are up to two words and a tail. The warp's tails follow its words, end to
  // end.
  static constexpr int kOwnWords = Scales::kLaneBits < 64 ? Scales::kLaneBits / 32 : 2;
  static constexpr int kTailBits = Scales::kLaneBits - 32 * kOwnWords;
  static constexpr int kTailOffset = 2 * kHalfBytes + 4 * kWarpLanes * kOwnWords;
  static constexpr int kBodyBytes = kTailOffset + kWarpLanes * kTailBits / 8;
  static constexpr int kCommonBytes = kWarpLanes * Scales::kCommonWords;
  static constexpr int kSpanBytes = kBodyBytes + kCommonBytes;

  // In a strip, whose size is the offset of the chunk after its last.
  static constexpr int SpanOffset(int chunk) {
    return chunk * kBodyBytes + (chunk >> 1) * kCommonBytes;
  }
  // In the span.
  static constexpr int BodyOffset(int chunk) { return (chunk & 1) * kCommonBytes; }
  static constexpr int CommonOffset(int chunk) { return (~chunk & 1) * kBodyBytes; }
};

struct F16 : Format<Halves, NoScales> {};  // F32 and BF16 too.
struct Q4_0 : Format<Planes<4>, RunScale> {};
struct Q4_1 : Format<Planes<4>, RunRange> {};
struct Q5_0 : Format<Planes<4, 1>, RunScale> {};
struct Q5_1 : Format<Planes<4, 1>, RunRange> {};
struct Q8_0 : Format<Bytes, RunScale> {};
struct Q2_K : Format<Planes<2>, GroupRange<4, 16>> {};
struct Q3_K : Format<Planes<2, 1>, GroupScale<6, 16>> {};
struct Q4_K : Format<Planes<4>, GroupRange<6, 32>> {};
struct Q5_K : Format<Planes<4, 1>, GroupRange<6, 32>> {};
struct Q6_K : Format<Planes<4, 2>, GroupScale<8, 16>> {};
struct IQ4_NL : Format<Iq4Codes, RunScale> {};
struct IQ4_XS : Format<Iq4Codes, GroupScale<6, 32>> {};
struct MXFP4 : Format<SmallFloats, RunPower> {};

// A lane's `kWords` words lie in packets of up to four, and a warp's packets side by side.
template <int kWords>
inline constexpr int kPacketWords = kWords < 4 ? kWords : 4;

}  // namespace weft::cuda::matmul
