// From a chunk's bytes to the tensor cores' first operand, in registers.
#pragma once

#include <bit>

#include "kernels/cuda/device/primitives.h"
#include "kernels/cuda/matmul/formats.h"
#include "kernels/quant/codebooks.h"
#include "kernels/quant/levels.h"

namespace weft::cuda::matmul {

// ---- Reading ----

enum class Memory { kShared, kGlobal };

template <Memory kMemory, int kWords>
WEFT_DEVICE void ReadWords(const std::byte* packets, int index, uint32_t* words) {
  if constexpr (kWords > 0) {
    constexpr int kSize = kPacketWords<kWords>;
    WEFT_UNROLL
    for (int first = 0; first < kWords; first += kSize) {
      const auto* from = reinterpret_cast<const Words<kSize>*>(packets) + index;
      from += first / kSize * kWarpLanes;
      const Words<kSize> packet = kMemory == Memory::kGlobal ? LoadStreaming(from) : *from;
      WEFT_UNROLL
      for (int i = 0; i < kSize; ++i) words[first + i] = packet.at[i];
    }
  }
}

// A lane's share of half a chunk's levels: the low plane's words, then the high plane's.
template <typename Levels>
struct LevelWords {
  uint32_t at[Levels::kLowBits + Levels::kHighBits];
};

// A lane's own words, and then the word in which its tail begins.
struct OwnScales {
  uint32_t at[3];
};

struct ScaleWords {
  OwnScales own;
  Words<2> common;
};

template <typename Format, Memory kMemory>
WEFT_DEVICE auto ReadLevels(const std::byte* span, int chunk, int half) {
  using Levels = typename Format::Levels;
  const std::byte* planes = span + Format::BodyOffset(chunk) + half * Format::kHalfBytes;
  LevelWords<Levels> words;
  ReadWords<kMemory, Levels::kLowBits>(planes, Lane(), words.at);
  ReadWords<kMemory, Levels::kHighBits>(planes + Format::kHighPlaneOffset, Lane(),
                                        words.at + Levels::kLowBits);
  return words;
}

template <typename Format, Memory kMemory>
WEFT_DEVICE OwnScales ReadOwnScales(const std::byte* span, int chunk) {
  const std::byte* body = span + Format::BodyOffset(chunk);
  OwnScales words = {};
  ReadWords<kMemory, Format::kOwnWords>(body + 2 * Format::kHalfBytes, Lane(), words.at);
  if constexpr (Format::kTailBits > 0) {
    ReadWords<kMemory, 1>(body + Format::kTailOffset, Format::kTailBits * Lane() / 32,
                          words.at + Format::kOwnWords);
  }
  return words;
}

// Moves the tail to the bottom of its word, below bits of no meaning. The whole warp calls it.
template <typename Format>
WEFT_DEVICE OwnScales WithTailInPlace(OwnScales words) {
  if constexpr (Format::kTailBits > 0) {
    uint32_t& tail = words.at[Format::kOwnWords];
    // Any of its bits that the lane's word lacks are in the next lane's.
    const uint64_t next =
        32 % Format::kTailBits == 0 ? 0 : Shuffle(tail, (Lane() + 1) % kWarpLanes);
    tail = static_cast<uint32_t>((next << 32 | tail) >> (Format::kTailBits * Lane() % 32));
  }
  return words;
}

template <typename Format, Memory kMemory>
WEFT_DEVICE Words<2> ReadCommonScales(const std::byte* span, int chunk) {
  Words<2> words = {};
  ReadWords<kMemory, Format::Scales::kCommonWords>(span + Format::CommonOffset(chunk), Lane() / 4,
                                                   words.at);
  return words;
}

template <typename Format, Memory kMemory>
WEFT_DEVICE ScaleWords ReadScales(const std::byte* span, int chunk) {
  return {ReadOwnScales<Format, kMemory>(span, chunk),
          ReadCommonScales<Format, kMemory>(span, chunk)};
}

// ---- Levels, as f16. Register i of a fragment has row g + 8 (i % 2), and columns i / 2 and
// i / 2 + 2 of the step's four. ----

WEFT_DEVICE constexpr Half2 Twice(uint32_t half) { return half * 0x10001; }
WEFT_DEVICE constexpr uint32_t HalfPowerOfTwo(int exponent) {
  return exponent < -14 ? 1 << (exponent + 24) : (exponent + 15) << 10;
}
inline constexpr uint32_t kHalfSign = 0x8000;

// Adds a plane's bits to `levels`. A byte of the plane is a column, a nibble a row, and a word
// holds 4 / kBits steps. It was rotated left by kLowestBit at load.
template <int kBits, int kLowestBit>
WEFT_DEVICE void AddPlane(const uint32_t* words, int step, Words<4>& levels) {
  const uint32_t word = words[step * kBits / 4];
  const uint32_t columns[] = {word, PermuteBytes(word, 0, 0x0321)};
  WEFT_UNROLL
  for (int i = 0; i < 4; ++i) {
    const uint32_t mask = Twice(((1 << kBits) - 1) << (kLowestBit + i % 2 * 4));
    levels.at[i] |= (columns[i / 2] >> (step * kBits % 4)) & mask;
  }
}

template <int kLow, int kHigh>
WEFT_DEVICE Words<4> DecodeLevels(const LevelWords<Planes<kLow, kHigh>>& words, int step) {
  constexpr int kLowestBit = Planes<kLow, kHigh>::kLowestBit;
  Words<4> levels = {};
  AddPlane<kLow, kLowestBit>(words.at, step, levels);
  if constexpr (kHigh > 0) AddPlane<kHigh, kLowestBit + kLow>(words.at + kLow, step, levels);
  return levels;
}

// From a byte for each of a row's four columns.
WEFT_DEVICE Words<4> FromBytes(uint32_t first_row, uint32_t second_row) {
  return {PermuteBytes(first_row, 0, 0x4240), PermuteBytes(second_row, 0, 0x4240),
          PermuteBytes(first_row, 0, 0x4341), PermuteBytes(second_row, 0, 0x4341)};
}

WEFT_DEVICE Words<4> DecodeLevels(const LevelWords<Bytes>& words, int step) {
  return FromBytes(words.at[2 * step], words.at[2 * step + 1]);
}

// (level + middle) << shift for four codes, as bytes for PermuteBytes to choose among.
constexpr uint32_t FourLevels(const quant::LevelTable& levels, int first, int middle, int shift) {
  uint32_t bytes = 0;
  for (int i = 0; i < 4; ++i) bytes |= ((levels[first + i] + middle) << shift & 0xFFU) << (8 * i);
  return bytes;
}

template <int kFirstCode>
inline constexpr uint32_t kFourIq4Levels = FourLevels(quant::kIq4Levels, kFirstCode, Bytes::kMiddle,
                                                      0);

// Three bits of a code choose in each half of the table, and the fourth between the halves.
WEFT_DEVICE Words<4> DecodeLevels(const LevelWords<Iq4Codes>& words, int step) {
  const uint32_t in_half = words.at[step] & 0x77777777;
  const uint32_t halves = MaskOr(words.at[step] >> 1, 0x44444444, 0x32103210);
  uint32_t rows[2];
  WEFT_UNROLL
  for (int row = 0; row < 2; ++row) {
    const uint32_t codes = in_half >> (16 * row);
    rows[row] = PermuteBytes(PermuteBytes(kFourIq4Levels<0>, kFourIq4Levels<4>, codes),
                             PermuteBytes(kFourIq4Levels<8>, kFourIq4Levels<12>, codes),
                             halves >> (16 * row));
  }
  return FromBytes(rows[0], rows[1]);
}

WEFT_DEVICE Words<4> DecodeLevels(const LevelWords<SmallFloats>& words, int step) {
  constexpr uint32_t kMagnitudes = 0x0E0E0E0E;
  constexpr uint32_t kMask = 0x8E008E00;
  const uint32_t first = words.at[step];
  const uint32_t second = ((first >> 3) & kMagnitudes) | ((first << 7) & ~kMagnitudes);
  return {(first << 8) & kMask, (second << 8) & kMask, first & kMask, second & kMask};
}

WEFT_DEVICE Words<4> DecodeLevels(const LevelWords<Halves>& words, int step) {
  const uint32_t* fragment = &words.at[4 * step];
  return {fragment[0], fragment[1], fragment[2], fragment[3]};
}

// ---- Scales ----

// weight = scale * level + offset, for both rows.
struct Line {
  Half2 scale = 0;
  Half2 offset = 0;
};

// For the two halves of a chunk.
struct Lines {
  Line at[2];
};

template <bool kMinimum>
WEFT_DEVICE Lines DecodeScales(RunScales<kMinimum>, const ScaleWords& words) {
  const Line line = {words.own.at[0], words.own.at[1]};
  return {line, line};
}

WEFT_DEVICE Lines DecodeScales(RunPower, const ScaleWords& words) {
  const Line line = {PermuteBytes(words.own.at[0], 0, 0x1404)};
  return {line, line};
}

// (the field - kMiddle) * 2^kExponent, exactly. Beside 1024, f16's last place is worth 1.
template <int kBits, int kMiddle, int kExponent>
WEFT_DEVICE Half2 DecodeField(uint32_t fields, int index) {
  const Half2 biased = MaskOr(fields >> index * kBits, Twice((1 << kBits) - 1), Twice(0x6400));
  return HalfFma(biased, Twice(HalfPowerOfTwo(kExponent)),
                 Twice(kHalfSign | HalfPowerOfTwo(10 + kExponent) | kMiddle));
}

template <int kBits, int kColumns, bool kMinimum>
WEFT_DEVICE Lines DecodeScales(GroupScales<kBits, kColumns, kMinimum>, const ScaleWords& words) {
  using Scales = GroupScales<kBits, kColumns, kMinimum>;
  uint32_t fields = words.own.at[0];
  if constexpr (Scales::kRowBits < 16) {
    fields = PermuteBytes(fields, fields << (16 - Scales::kRowBits), 0x7610);
  }
  constexpr int kMiddle = kMinimum ? 0 : 1 << (kBits - 1);
  Lines lines;
  WEFT_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int group = half % Scales::kGroups;
    lines.at[half].scale =
        HalfMultiply(DecodeField<kBits, kMiddle, 0>(fields, group), words.common.at[0]);
    if constexpr (kMinimum) {
      lines.at[half].offset = HalfMultiply(
          DecodeField<kBits, 0, -Scales::kMinimumExponent>(fields, Scales::kGroups + group),
          words.common.at[1]);
    }
  }
  return lines;
}

// ---- Weights, each divided by its row's factor ----

// Takes off a symmetric type's middle level, and allows for where the second row's levels are.
template <typename Format>
WEFT_DEVICE Line ForLevels(Line line) {
  using Levels = typename Format::Levels;
  if constexpr (!Format::Scales::kHasMinimum && Levels::kMiddle > 0) {
    constexpr int kMiddle = std::countr_zero<unsigned>(Levels::kMiddle) + Levels::kUnitExponent;
    line.offset = HalfMultiply(line.scale, Twice(kHalfSign | HalfPowerOfTwo(kMiddle)));
  }
  if constexpr (Levels::kSecondRowShift > 0) {
    constexpr Half2 kRows = HalfPowerOfTwo(0) | HalfPowerOfTwo(-Levels::kSecondRowShift) << 16;
    line.scale = HalfMultiply(line.scale, kRows);
  }
  return line;
}

// One fused operation makes each weight, so the offset cancels before anything is rounded.
WEFT_DEVICE Words<4> Scaled(Words<4> levels, Line line) {
  WEFT_UNROLL
  for (int i = 0; i < 4; i += 2) {
    levels.at[i] = HalfFma(levels.at[i], BothLow(line.scale), BothLow(line.offset));
    levels.at[i + 1] = HalfFma(levels.at[i + 1], BothHigh(line.scale), BothHigh(line.offset));
  }
  return levels;
}

// For one chunk. The whole warp makes it. The grid types have their own, in grid_decode.h.
template <typename Format>
class Decoder {
  using Levels = typename Format::Levels;
  using Scales = typename Format::Scales;
  static constexpr bool kScaled = Scales::kLaneBits > 0;

 public:
  Decoder() = default;
  WEFT_DEVICE explicit Decoder(const ScaleWords& words) {
    if constexpr (kScaled) {
      const Lines lines =
          DecodeScales(Scales(), {WithTailInPlace<Format>(words.own), words.common});
      lines_ = {ForLevels<Format>(lines.at[0]), ForLevels<Format>(lines.at[1])};
    }
  }

  WEFT_DEVICE Words<4> Fragment(const LevelWords<Levels>& words, int half, int step) const {
    const Words<4> levels = DecodeLevels(words, step);
    return kScaled ? Scaled(levels, lines_.at[half]) : levels;
  }

 private:
  Lines lines_;
};

}  // namespace weft::cuda::matmul
