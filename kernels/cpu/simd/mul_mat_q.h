// Products of quantized weights with int8 activations.
//
// Rows go by in groups of 32 columns. A group's integer dot product is exact. It is then scaled and
// added to one f32 sum for the output, in order of columns, with a remainder straight after its
// block. The tiling never changes that order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/dots.h"
#include "kernels/cpu/simd/interleave.h"

namespace weft::cpu::WEFT_ISA {

// A group of a panel, unpacked.
struct Group {
  Words levels[kQuads][kStrips];  // Each lane has a quad: four consecutive levels of its row.
  Scales scales[kStrips];

  WEFT_INLINE Words Levels(int strip, int quad) const { return levels[quad][strip]; }
  WEFT_INLINE const Scales& ScalesOf(int strip) const { return scales[strip]; }
};

// The same view of a group that is unpacked as it is read.
template <typename Format>
struct PackedGroup {
  const std::byte* block;
  int index;

  WEFT_INLINE Words Levels(int strip, int quad) const {
    return Format::Levels({block, strip}, index, quad);
  }
  WEFT_INLINE Scales ScalesOf(int strip) const { return Format::ScalesOf({block, strip}, index); }
};

template <Scheme kScheme>
WEFT_INLINE Floats AddScaled(Ints dot, const Scales& scales, const ActivationBlock& block,
                             Floats sum) {
  sum = Fma(ToFloats(dot), scales.scale * block.scale, sum);
  if constexpr (kScheme.minimums == 1) sum = Fma(scales.minimums[0], Broadcast(block.sum), sum);
  if constexpr (kScheme.minimums == 2) {
    sum = Fma(scales.minimums[0], Broadcast(block.half_sums[0]), sum);
    sum = Fma(scales.minimums[1], Broadcast(block.half_sums[1]), sum);
  }
  return sum;
}

// Adds a panel's group to the sums of all tokens. The integers need the registers, so the f32 sums
// live in the L1 cache.
template <Scheme kScheme, int kTokens = TileTokens(kScheme)>
WEFT_INLINE void AddGroup(const Group& group, const ActivationBlock* blocks, int tokens,
                          float* sums) {
  for (; tokens >= kTokens; tokens -= kTokens, blocks += kTokens, sums += kTokens * kPanelRows) {
    Ints dots[kTokens][kStrips] = {};
    DotGroup<kScheme>(group, blocks, dots);
    WEFT_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const ActivationBlock& block = blocks[token];
      Floats updated[kStrips];
      WEFT_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        const Floats sum = LoadFloats(sums + token * kPanelRows + strip * kLanes);
        updated[strip] = AddScaled<kScheme>(dots[token][strip], group.ScalesOf(strip), block, sum);
      }
      WEFT_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        Store(updated[strip], sums + token * kPanelRows + strip * kLanes);
      }
    }
  }
  if constexpr (kTokens > 1) AddGroup<kScheme, kTokens - 1>(group, blocks, tokens, sums);
}

// `index` counts a row's groups. One copy of the code serves every format with this scheme.
template <Scheme kScheme>
[[gnu::noinline]] void AddGroupToAll(const Group& unpacked, const QuantizedPass& pass,
                                     int64_t index, PanelSums& sums) {
  // Where a group fits the registers, a copy is what lets it stay there while sums are stored.
  std::conditional_t<kStrips == 1, const Group, const Group&> group = unpacked;
  AddGroup<kScheme>(group, pass.blocks + index * pass.tokens, pass.tokens,
                    reinterpret_cast<float*>(&sums));
  for (int word = 0; word * 64 < pass.tokens; ++word) {
    for (uint64_t bits = pass.has_remainder[index].words[word]; bits != 0; bits &= bits - 1) {
      const int token = word * 64 + __builtin_ctzll(bits);
      AddGroup<kScheme, 1>(group, pass.remainders + index * pass.tokens + token, 1,
                           sums.tokens[token]);
    }
  }
}

// A single token's sums stay in registers.
template <Scheme kScheme, typename AnyGroup>
WEFT_INLINE void AddToOne(const AnyGroup& group, const ActivationBlock& block,
                          Floats (&totals)[kStrips]) {
  Ints dots[1][kStrips] = {};
  DotGroup<kScheme>(group, &block, dots);
  WEFT_UNROLL
  for (int strip = 0; strip < kStrips; ++strip) {
    totals[strip] =
        InRegister(AddScaled<kScheme>(dots[0][strip], group.ScalesOf(strip), block, totals[strip]));
  }
}

WEFT_INLINE void StoreTotals(const Floats (&totals)[kStrips], PanelSums& sums) {
  WEFT_UNROLL
  for (int strip = 0; strip < kStrips; ++strip) {
    Store(totals[strip], &sums.tokens[0][strip * kLanes]);
  }
}

// A Format names its GGUF Block, its kScheme and its kPack function, and reads a strip of a packed
// block through Levels(strip, group, quad) and ScalesOf(strip, group).
template <typename Format>
class MulMatQ {
 public:
  static constexpr PanelKernel Kernel() { return {Format::kPack, Multiply, true}; }

 private:
  static constexpr Scheme kScheme = Format::kScheme;
  static constexpr int kGroups = Format::Block::kSize / ActivationBlock::kSize;
  static constexpr int kBlockBytes = kPanelRows * sizeof(typename Format::Block);

  static void Multiply(const PanelProduct& product, PanelSums& sums) {
    product.tokens == 1 ? MultiplyOne(product, sums) : MultiplyMany(product, sums);
  }

  // A whole block further on, because its first group may need its last bytes. A block of several
  // groups is read out of order, which some processors' own prefetchers cannot follow. It then
  // comes to the L2 cache first, since that can wait for more lines at once: on Zen 4, Q6_K is read
  // twice as fast.
  static WEFT_INLINE void Prefetch(const std::byte* block, int group) {
    CompilerBarrier();  // Or a block's prefetches would be gathered into a burst that stalls.
    constexpr int kGroupBytes = kBlockBytes / kGroups;
    WEFT_UNROLL
    for (int line = 0; line < kGroupBytes; line += 64) {
      const std::byte* next = block + kBlockBytes + group * kGroupBytes + line;
      __builtin_prefetch(next + kPrefetchBytes / (kGroups > 1 ? 4 : 1));
      if (kGroups > 1) __builtin_prefetch(next + 4 * kPrefetchBytes, /*write=*/0, /*locality=*/2);
    }
  }

  static WEFT_INLINE void Unpack(PackedGroup<Format> packed, Group& group) {
    WEFT_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      WEFT_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        group.levels[quad][strip] = packed.Levels(strip, quad);
      }
      // Field by field: a copy of the whole would also write those that the scheme lacks.
      const Scales scales = packed.ScalesOf(strip);
      group.scales[strip].scale = scales.scale;
      WEFT_UNROLL
      for (int i = 0; i < 2; ++i) {
        if (i < kScheme.minimums) group.scales[strip].minimums[i] = scales.minimums[i];
        if (kScheme.has_multipliers) group.scales[strip].multipliers[i] = scales.multipliers[i];
      }
    }
  }

  // Levels go from memory to the multiplier in registers.
  static void MultiplyOne(const PanelProduct& product, PanelSums& sums) {
    const QuantizedPass pass = product.quantized;
    const int64_t groups = product.columns / ActivationBlock::kSize;
    const std::byte* block = product.panel;
    Floats totals[kStrips] = {};
    for (int64_t first = 0; first < groups; first += kGroups, block += kBlockBytes) {
      WEFT_UNROLL
      for (int i = 0; i < kGroups; ++i) {
        Prefetch(block, i);
        AddToOne<kScheme>(PackedGroup<Format>{block, i}, pass.blocks[first + i], totals);
        if (pass.has_remainder[first + i].words[0] != 0) [[unlikely]] {
          CompilerBarrier();  // Or the usual path would spill its levels for this one.
          AddToOne<kScheme>(PackedGroup<Format>{block, i}, pass.remainders[first + i], totals);
        }
      }
    }
    StoreTotals(totals, sums);
  }

  // Each group is unpacked once for all tokens, whose blocks then stream by in memory order.
  static void MultiplyMany(const PanelProduct& product, PanelSums& sums) {
    const int64_t groups = product.columns / ActivationBlock::kSize;
    const std::byte* block = product.panel;
    std::memset(sums.tokens, 0, product.tokens * sizeof(sums.tokens[0]));
    for (int64_t first = 0; first < groups; first += kGroups, block += kBlockBytes) {
      WEFT_UNROLL
      for (int i = 0; i < kGroups; ++i) {
        Prefetch(block, i);
        Group group;
        Unpack({block, i}, group);
        AddGroupToAll<kScheme>(group, product.quantized, first + i, sums);
      }
    }
  }
};

}  // namespace weft::cpu::WEFT_ISA
