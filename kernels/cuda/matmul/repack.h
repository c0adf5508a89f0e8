// Rewrites a strip from GGUF's layout into that of formats.h.
//
// Each row is divided by a power of two, its factor, that brings its largest scale to the top of
// f16's range. So no weight overflows, none vanishes for being small unless it is small beside its
// own row, and a row's bits do not depend on the matrix that it is in.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include "base/float16.h"
#include "kernels/cuda/matmul/grid_formats.h"
#include "kernels/cuda/matmul/runs.h"
#include "kernels/cuda/matmul/shapes.h"

namespace weft::cuda::matmul {

// The bits of a magnitude, which order as magnitudes do, or 0 for what is not finite.
inline int32_t FiniteMagnitude(float value) {
  const int32_t bits = std::bit_cast<int32_t>(value) & 0x7FFFFFFF;
  return bits < 0x7F800000 ? bits : 0;
}

// Rows g and g + 8 of a strip, which the same four lanes own.
template <typename Block, typename Format>
class RowPair {
 public:
  RowPair(const std::byte* rows, int64_t columns, int g) : blocks_(columns / Block::kSize), g_(g) {
    for (int i = 0; i < 2; ++i) {
      rows_[i] = reinterpret_cast<const Block*>(rows) + (g + 8 * i) * blocks_;
      multipliers_[i] = ChooseMultiplier(rows_[i]);
    }
  }

  float Factor(int row) const { return std::ldexp(1 / multipliers_[row], -Levels::kUnitExponent); }

  void Pack(int chunk, std::byte* span) const {
    std::byte* body = span + Format::BodyOffset(chunk);
    for (int t = 0; t < 4; ++t) {
      if constexpr (kFloats) {
        PackFloats(4 * chunk + t, 4 * g_ + t, body);
      } else {
        PackRuns(4 * chunk + t, 4 * g_ + t, body);
      }
    }
    if constexpr (Format::kCommonBytes > 0) {
      std::memcpy(span + Format::CommonOffset(chunk) + g_ * 4 * Scales::kCommonWords,
                  ScalesOf(chunk / 2).data(), 4 * Scales::kCommonWords);
    }
  }

 private:
  using Levels = typename Format::Levels;
  using Scales = typename Format::Scales;
  static constexpr bool kFloats = Block::kSize == 1;

  static float ValueOf(const Block& block) {
    float value = 0;
    block.Decode(&value);
    return value;
  }

  // A minimum is stored in the unit of decoded weights, and a scale in that of levels.
  static float StoredMinimum(const Block& block) {
    return MinimumOf(block) / (1 << -(Levels::kUnitExponent + Scales::kMinimumExponent));
  }

  // Whatever decoding holds in f16 stays finite. Floats may round up, so they stay lower.
  float ChooseMultiplier(const Block* row) const {
    int32_t largest = 0;
    for (int64_t i = 0; i < blocks_; ++i) {
      if constexpr (kFloats) {
        largest = std::max(largest, FiniteMagnitude(ValueOf(row[i])));
      } else {
        const float scale = ScaleOf(row[i]) * (1 << Scales::kScaleFieldBits);
        largest =
            std::max({largest, FiniteMagnitude(scale), FiniteMagnitude(StoredMinimum(row[i]))});
      }
    }
    return std::ldexp(1.0F, std::min((kFloats ? 14 : 15) + 127 - (largest >> 23), 126));
  }

  template <int kWords>
  static void StoreWords(const uint32_t* words, int lane, std::byte* packets) {
    constexpr int kSize = kPacketWords<kWords>;
    for (int first = 0; first < kWords; first += kSize) {
      std::memcpy(packets + 4 * (first * kWarpLanes + lane * kSize), words + first, 4 * kSize);
    }
  }

  void PackFloats(int64_t run, int lane, std::byte* body) const {
    Float16 halves[2][kRunColumns];
    for (int row = 0; row < 2; ++row) {
      Block blocks[kRunColumns] = {};
      const int64_t first = std::min(run * kRunColumns, blocks_);
      std::copy_n(rows_[row] + first, std::min<int64_t>(kRunColumns, blocks_ - first), blocks);
      for (int i = 0; i < kRunColumns; ++i) {
        halves[row][i] = Float16::FromFloat(ValueOf(blocks[i]) * multipliers_[row]);
      }
    }
    for (int step = 0; step < 2 * kHalfSteps; ++step) {
      uint32_t words[4];
      for (int i = 0; i < 4; ++i) {
        const Float16* pair = &halves[i % 2][4 * step + i / 2];
        words[i] = pair[0].bits | uint32_t{pair[2].bits} << 16;
      }
      StoreWords<4>(words, lane, body + step * 16 * kWarpLanes);
    }
  }

  // The inverse of AddPlane.
  template <int kBits, int kLowestBit>
  static void PackPlane(const uint32_t* first_row, const uint32_t* second_row, int lane,
                        std::byte* plane) {
    uint32_t words[kBits] = {};
    for (int step = 0; step < kHalfSteps; ++step) {
      words[step * kBits / 4] |= (first_row[step] | second_row[step] << 4) << (step * kBits % 4);
    }
    for (uint32_t& word : words) word = std::rotl(word, kLowestBit);
    StoreWords<kBits>(words, lane, plane);
  }

  template <int kLow, int kHigh>
  static void PackLevels(Planes<kLow, kHigh>, const Run (&runs)[2], int step, int lane,
                         std::byte* half) {
    PackPlane<kLow, Levels::kLowestBit>(&runs[0].low[step], &runs[1].low[step], lane, half);
    if constexpr (kHigh > 0) {
      PackPlane<kHigh, Levels::kLowestBit + kLow>(&runs[0].high[step], &runs[1].high[step], lane,
                                                  half + Format::kHighPlaneOffset);
    }
  }

  static void PackLevels(Bytes, const Run (&runs)[2], int step, int lane, std::byte* half) {
    uint32_t words[2 * kHalfSteps];
    for (int i = 0; i < 2 * kHalfSteps; ++i) words[i] = runs[i % 2].low[step + i / 2];
    StoreWords<2 * kHalfSteps>(words, lane, half);
  }

  static void PackLevels(Iq4Codes, const Run (&runs)[2], int step, int lane, std::byte* half) {
    const auto nibbles = [](uint32_t bytes) {
      bytes |= bytes >> 4;
      return (bytes & 0xFF) | ((bytes >> 8) & 0xFF00);
    };
    uint32_t words[kHalfSteps];
    for (int i = 0; i < kHalfSteps; ++i) {
      words[i] = nibbles(runs[0].low[step + i]) | nibbles(runs[1].low[step + i]) << 16;
    }
    StoreWords<kHalfSteps>(words, lane, half);
  }

  static void PackLevels(SmallFloats, const Run (&runs)[2], int step, int lane, std::byte* half) {
    constexpr uint32_t kSigns = 0x08080808;
    uint32_t words[kHalfSteps];
    for (int i = 0; i < kHalfSteps; ++i) {
      const uint32_t first = runs[0].low[step + i];
      const uint32_t second = runs[1].low[step + i];
      words[i] = (first & kSigns) << 4 | (first & ~kSigns) << 1 | (second & kSigns) >> 3 |
                 (second & ~kSigns) << 4;
    }
    StoreWords<kHalfSteps>(words, lane, half);
  }

  template <typename AnyBlock>
  static void PackLevels(GridIndices<AnyBlock>, const Run (&runs)[2], int step, int lane,
                         std::byte* half) {
    uint32_t words[] = {runs[0].low[step / kHalfSteps], runs[1].low[step / kHalfSteps]};
    if (Levels::kLowBits == 1) words[0] |= words[1] << 16;
    StoreWords<Levels::kLowBits>(words, lane, half);
  }

  // Both rows' scales, and then their minimums.
  std::array<uint32_t, 2> ScalesOf(int64_t block) const {
    const auto stored = [&](int row, float value) {
      return uint32_t{Float16::FromFloat(value * multipliers_[row]).bits} << (16 * row);
    };
    std::array<uint32_t, 2> words = {};
    for (int row = 0; row < 2; ++row) {
      words[0] |= stored(row, ScaleOf(rows_[row][block]));
      if (Scales::kHasMinimum) words[1] |= stored(row, StoredMinimum(rows_[row][block]));
    }
    return words;
  }

  std::array<uint32_t, 3> OwnScalesOf(const Run (&runs)[2], int64_t block) const {
    if constexpr (Format::kCommonBytes > 0) {
      const uint64_t fields = runs[0].fields | uint64_t{runs[1].fields} << Scales::kRowBits;
      const auto low = static_cast<uint32_t>(fields);
      if (Format::kOwnWords == 2) return {runs[0].signs, runs[1].signs, low};
      return {low, static_cast<uint32_t>(fields >> 32)};
    } else {
      const auto [scales, minimums] = ScalesOf(block);
      if (std::is_same_v<Scales, RunPower>) return {(scales >> 8 & 0xFF) | (scales >> 16 & 0xFF00)};
      return {scales, minimums};
    }
  }

  static void StoreTail(uint32_t tail, int lane, std::byte* tails) {
    constexpr int kNibbles = Format::kTailBits / 4;
    if constexpr (kNibbles % 2 == 0) {
      std::memcpy(tails + lane * kNibbles / 2, &tail, kNibbles / 2);
    } else {
      for (int i = lane * kNibbles; i < (lane + 1) * kNibbles; ++i, tail >>= 4) {
        const int shift = i % 2 * 4;
        tails[i / 2] &= std::byte{0xF0} >> shift;
        tails[i / 2] |= static_cast<std::byte>((tail & 15) << shift);
      }
    }
  }

  // A run beyond the last column is left zero, and so has a scale of zero.
  void PackRuns(int64_t run, int lane, std::byte* body) const {
    constexpr int kRuns = Block::kSize / kRunColumns;
    const int64_t block = run / kRuns;
    if (block >= blocks_) return;
    const Run runs[] = {RunOf(rows_[0][block], run % kRuns), RunOf(rows_[1][block], run % kRuns)};
    PackLevels(Levels(), runs, 0, lane, body);
    PackLevels(Levels(), runs, kHalfSteps, lane, body + Format::kHalfBytes);
    const std::array<uint32_t, 3> own = OwnScalesOf(runs, block);
    StoreWords<Format::kOwnWords>(own.data(), lane, body + 2 * Format::kHalfBytes);
    StoreTail(own[Format::kOwnWords], lane, body + Format::kTailOffset);
  }

  const int64_t blocks_;
  const int g_;
  const Block* rows_[2];
  float multipliers_[2];
};

// `rows` has all 16 rows, and `strip`'s padding is zeroed.
template <typename Block, typename Format>
void RepackStrip(const std::byte* rows, int64_t columns, std::byte* strip, float* factors) {
  const int chunks = DepthOf(columns).chunks;
  for (int g = 0; g < kStripRows / 2; ++g) {
    const RowPair<Block, Format> pair(rows, columns, g);
    for (int chunk = 0; chunk < chunks; ++chunk)
      pair.Pack(chunk, strip + Format::SpanOffset(chunk));
    factors[g] = pair.Factor(0);
    factors[g + 8] = pair.Factor(1);
  }
}

}  // namespace weft::cuda::matmul
