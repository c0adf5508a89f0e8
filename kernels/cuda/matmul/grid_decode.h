// The Decoder of the grid types. Each lane reads its own entries from the grid, through L1. They
// are kept as 16 bits of codes, so that a warp's 32 lie in few cache lines.
#pragma once

#include "kernels/cuda/matmul/decode.h"
#include "kernels/cuda/matmul/grid_formats.h"

namespace weft::cuda::matmul {

// Nibble i has the code of value i, and above it that of any value 4 + i.
constexpr int CodeBit(int i) { return i % 4 * 4 + i / 4 * 2; }

template <typename Codebook>
struct alignas(128) GridTable {
  std::array<uint16_t, Codebook::kEntries.size()> entries =
      quant::Rearranged<uint16_t, Codebook>(CodeBit);
};

template <typename Codebook>
WEFT_DEVICE_TABLE GridTable<Codebook> kGridTable = {};

template <typename Block>
class Decoder<Grid<Block>> {
  using Levels = GridIndices<Block>;
  using Scales = GridScales<Block>;

 public:
  Decoder() = default;
  WEFT_DEVICE explicit Decoder(const ScaleWords& words) {
    const OwnScales own = WithTailInPlace<Grid<Block>>(words.own);
    uint64_t both = own.at[Scales::kSignWords];
    if constexpr (Scales::kRowBits > 16) both |= uint64_t{own.at[Scales::kSignWords + 1]} << 32;
    uint32_t fields[2];
    WEFT_UNROLL
    for (int row = 0; row < 2; ++row) {
      high_[row] = static_cast<uint32_t>(both >> (row * Scales::kRowBits));
      fields[row] = high_[row] >> Block::kHighBits;
      flips_[row] =
          Block::kHasSigns ? own.at[row] : fields[row] >> (Block::kFields * Block::kFieldBits);
      if constexpr (Block::kHasEvenSigns) {
        uint32_t first = flips_[row] ^ (flips_[row] >> 16);
        first ^= first >> 8;
        first = (first ^ (first >> 4)) & 15;
        flips_[row] ^= first;
        fields[row] = (fields[row] << 4) | first;
      }
    }
    WEFT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Half2 odd =
          OddNumbers(PermuteBytes(fields[0], fields[1], 0x5410), half % Block::kFields);
      lines_.at[half] = ForLevels<Grid<Block>>({HalfMultiply(odd, words.common.at[0])});
    }
  }

  // Two steps that share an entry share its load too, once they are unrolled.
  WEFT_DEVICE Words<4> Fragment(const LevelWords<Levels>& words, int half, int step) const {
    const int quad = kHalfSteps * half + step;
    Words<4> a = FromBytes(BytesOf(words, 0, quad), BytesOf(words, 1, quad));
    if constexpr (Block::kHasSigns) {
      WEFT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int sign_bit = 8 * (i / 2) + quant::SignBit(quad);
        a.at[i] = MaskOr(flips_[i % 2] << (15 - sign_bit), Twice(kHalfSign), a.at[i]);
      }
    }
    return Scaled(a, lines_.at[half]);
  }

 private:
  static constexpr int kEntryQuads = Block::Grid::kWidth / 4;

  template <int kFirstCode>
  static constexpr uint32_t kFourLevels = FourLevels(Block::kLevels, kFirstCode, Levels::kMiddle,
                                                     Levels::kShift);

  // 2 * field + 1, exactly: twice 1024 + field, less 2047.
  static WEFT_DEVICE Half2 OddNumbers(uint32_t fields, int index) {
    const Half2 biased = MaskOr(fields >> (index * Block::kFieldBits),
                                Twice((1 << Block::kFieldBits) - 1), Twice(0x6400));
    return HalfFma(biased, Twice(HalfPowerOfTwo(1)), Twice(0xE7FF));
  }

  // The levels of a row's columns 4 quad to 4 quad + 3.
  WEFT_DEVICE uint32_t BytesOf(const LevelWords<Levels>& words, int row, int quad) const {
    constexpr int kHalfEntries = Block::kEntries / 2;
    constexpr int kHighBits = Block::kEntryHighBits;
    const int entry = quad / kEntryQuads;
    const int byte = row * kHalfEntries + entry % kHalfEntries;
    const uint32_t high = (high_[row] >> (entry * kHighBits)) & ((1 << kHighBits) - 1);
    const uint32_t index = PermuteBytes(words.at[byte / 4], high, 0x5540 + byte % 4);
    const uint32_t codes =
        LoadFromTable(reinterpret_cast<const uint16_t*>(&kGridTable<typename Block::Grid>) + index);
    if constexpr (kEntryQuads == 1) {
      return PermuteBytes(kFourLevels<0>, kFourLevels<4>, codes);
    } else {
      uint32_t levels = kFourLevels<0>;
      if constexpr (!Block::kHasSigns) {
        const uint32_t flip = (flips_[row] >> (entry * Block::kFlips / Block::kEntries)) & 1;
        if (flip != 0) levels = kFourLevels<quant::kFlipped>;
      }
      return PermuteBytes(levels, 0, (codes >> (quad % 2 * 2)) & 0x3333);
    }
  }

  Lines lines_;
  uint32_t high_[2];  // For each row, below bits of no meaning.
  uint32_t flips_[2];
};

}  // namespace weft::cuda::matmul
