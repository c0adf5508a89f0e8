// mul_mat_q for the grid formats, over the layout of cpu/grid_panel.h.
//
// Unpacking a group takes hundreds of instructions, and one lookup serves several quads. So a group
// is unpacked whole even for one token, and the loop over a block's groups stays rolled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/grid_panel.h"
#include "kernels/cpu/simd/grid_lookup.h"
#include "kernels/cpu/simd/table_formats.h"

namespace weft::cpu::WEFT_ISA {

template <typename Block>
class GridMulMatQ {
 public:
  static constexpr PanelKernel Kernel() { return {PackGrid<Block>, Multiply, true}; }

 private:
  using Layout = GridLayout<Block>;
  using Entries = GridEntries<typename Block::Grid>;
  using Levels = TableLevels<Block::kLevels, Block::kFields == 2>;
  static constexpr Scheme kScheme = Levels::kScheme;
  static constexpr int kGroups = Block::kSize / ActivationBlock::kSize;
  static constexpr int kBlockBytes = kPanelRows * sizeof(Block);
  static constexpr int kEntryQuads = Block::Grid::kWidth / 4;

  // A group's bits of a stream, below those of later groups.
  template <int kBits>
  static WEFT_INLINE Words FromStream(StripReader strip, size_t stream, size_t group) {
    if constexpr (kBits == 0) {
      return Words{};
    } else {
      const size_t unit = stream + group * kBits / 16 * 2;
      Words bits = strip.Short(unit);
      if constexpr (16 % kBits != 0) bits |= strip.Short(unit + 2) << 16;
      return bits >> static_cast<uint32_t>(group * kBits % 16);
    }
  }

  // Sets the scales, and returns the flips, laid out as FoldedGroup's signs are.
  static WEFT_INLINE Words Unfold(StripReader strip, size_t group, Scales& scales) {
    Words fields = FromStream<Block::kRestBits>(strip, Layout::kRest, group);
    Words flips;
    if constexpr (Block::kHasSigns) {
      flips = strip.Word(Layout::kWords, group * Layout::kGroupWords + Layout::kIndexWords);
    } else {
      flips = reinterpret_cast<Words>(Bits(fields, Block::kFields * Block::kFieldBits, 4));
      flips |= flips << 4;
      flips |= flips << 8;
      flips |= flips << 16;
    }
    if constexpr (Block::kHasEvenSigns) {
      Words first = flips ^ (flips >> 16);
      first ^= first >> 8;
      first = (first ^ (first >> 4)) & 15;
      flips ^= first;
      fields = (fields << 4) | first;
    }
    const auto field = [&](int i) {
      return Bits(fields, i * Block::kFieldBits, Block::kFieldBits);
    };
    scales.scale = strip.Half(Layout::kScale);
    if constexpr (kScheme.has_multipliers) {
      scales.scale *= Block::kUnit;
      scales.multipliers[0] = AsMultipliers(2 * field(0) + 1);
      scales.multipliers[1] = AsMultipliers(2 * field(1) + 1);
    } else {
      scales.scale *= Fma(ToFloats(field(0)), Broadcast(2 * Block::kUnit), Broadcast(Block::kUnit));
    }
    return flips;
  }

  // In each lane, those of entries `pair` and `pair` + kPairs.
  static WEFT_INLINE Words IndicesOf(StripReader strip, size_t group, int pair) {
    constexpr int kHalfBits = Block::kHighBits / 2;
    constexpr uint32_t kHighMask = ((1U << Block::kEntryHighBits) - 1) * 0x01000100;
    Words high = FromStream<Block::kHighBits>(strip, Layout::kHigh, group);
    high = (high & ((1U << kHalfBits) - 1)) | (high << (16 - kHalfBits));
    const Words low = strip.Word(Layout::kWords, group * Layout::kGroupWords + pair / 2);
    return ((low >> (pair % 2 * 8)) & 0x00FF00FF) |
           ((high << (8 - pair * Block::kEntryHighBits)) & kHighMask);
  }

  // Loads of entries take their indices from memory. Those of more than a byte are put together
  // for a whole block first, since a load of what a vector has just stored would hold up everything
  // after it.
  static constexpr bool kStagesIndices = Entries::kReadsMemory && Block::kHighBits > 0;
  using StagedIndices = Words[kGroups][kStrips][Layout::kPairs];

  static WEFT_INLINE void Stage(const std::byte* block, StagedIndices& staged) {
    for (size_t group = 0; group < kGroups; ++group) {
      WEFT_UNROLL
      for (int i = 0; i < kStrips * Layout::kPairs; ++i) {
        const int strip = i / Layout::kPairs;
        const int pair = i % Layout::kPairs;
        staged[group][strip][pair] = IndicesOf({block, strip}, group, pair);
      }
    }
  }

  static WEFT_INLINE EntryPair LookUp(StripReader strip, const StagedIndices& staged, size_t group,
                                      int pair) {
    if constexpr (kStagesIndices) {
      const Words* indices = &staged[group][strip.strip][pair];
      return Entries::template LookUp<uint16_t>(reinterpret_cast<const std::byte*>(indices));
    } else if constexpr (Entries::kReadsMemory) {
      const size_t word = group * Layout::kGroupWords + pair / 2;
      return Entries::template LookUp<uint8_t>(strip.AddressOfWord(Layout::kWords, word) +
                                               pair % 2);
    } else {
      return Entries::LookUp(IndicesOf(strip, group, pair));
    }
  }

  static WEFT_INLINE void Unpack(StripReader strip, const StagedIndices& staged, size_t index,
                                 Group& group) {
    const Words flips = Unfold(strip, index, group.scales[strip.strip]);
    WEFT_UNROLL
    for (int pair = 0; pair < Layout::kPairs; ++pair) {
      const EntryPair entries = LookUp(strip, staged, index, pair);
      WEFT_UNROLL
      for (int i = 0; i < 2; ++i) {
        const int entry = pair + i * Layout::kPairs;
        const int quad = entry * kEntryQuads;
        const int flip =
            Block::kHasSigns ? quant::SignBit(quad) : entry * Block::kFlips / Block::kEntries;
        if constexpr (kEntryQuads == 1) {
          group.levels[quad][strip.strip] = Levels::Of(entries.at[i] | ByteBits(flips, flip, 1, 3));
        } else {
          const Words codes = entries.at[i] | ((flips << (3 - flip)) & 0x88888888);
          group.levels[quad][strip.strip] = Levels::Of(ByteBits(codes, 0, 4));
          group.levels[quad + 1][strip.strip] = Levels::Of(ByteBits(codes, 4, 4));
        }
      }
    }
  }

  template <bool kOneToken>
  static void MultiplyTokens(const PanelProduct& product, PanelSums& sums) {
    constexpr int kGroupBytes = kBlockBytes / kGroups;
    const QuantizedPass pass = product.quantized;
    const int64_t groups = product.columns / ActivationBlock::kSize;
    const std::byte* block = product.panel;
    Floats totals[kStrips] = {};
    if (!kOneToken) std::memset(sums.tokens, 0, product.tokens * sizeof(sums.tokens[0]));
    for (int64_t first = 0; first < groups; first += kGroups, block += kBlockBytes) {
      StagedIndices staged;
      if constexpr (kStagesIndices) Stage(block, staged);
      for (int64_t i = 0; i < kGroups; ++i) {
        WEFT_UNROLL
        for (int line = 0; line < kGroupBytes; line += 64) {
          __builtin_prefetch(block + kBlockBytes + kPrefetchBytes + i * kGroupBytes + line);
        }
        Group group;
        WEFT_UNROLL
        for (int strip = 0; strip < kStrips; ++strip) Unpack({block, strip}, staged, i, group);
        if constexpr (kOneToken) {
          AddToOne<kScheme>(group, pass.blocks[first + i], totals);
          if (pass.has_remainder[first + i].words[0] != 0) [[unlikely]] {
            AddToOne<kScheme>(group, pass.remainders[first + i], totals);
          }
        } else {
          AddGroupToAll<kScheme>(group, product.quantized, first + i, sums);
        }
      }
    }
    if (kOneToken) StoreTotals(totals, sums);
  }

  static void Multiply(const PanelProduct& product, PanelSums& sums) {
    product.tokens == 1 ? MultiplyTokens<true>(product, sums)
                        : MultiplyTokens<false>(product, sums);
  }
};

}  // namespace weft::cpu::WEFT_ISA
