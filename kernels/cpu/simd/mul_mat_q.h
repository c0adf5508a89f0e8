// Products of quantized weights with int8 activations.
//
// Rows go by in groups of 32 columns. A group's integer dot product is exact, and is then scaled
// and added to one f32 sum for the output, in order of columns. The tiling never changes that
// order.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/interleave.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu::WEFT_ISA {

inline constexpr int kQuads = ActivationBlock::kSize / 4;

// A group of a strip, unpacked: weight = scale * multiplier * level + minimum.
struct Group {
  Words levels[kQuads];  // Each lane has four consecutive levels of its row.
  Floats scale;
  Floats minimums[2];     // For the whole group, or for each half.
  Shorts multipliers[2];  // For each half, twice in each lane.
};

// Which parts of a Group a format has, and how long its products can be summed in int16. Each quad
// adds two products to an int16, and activations reach 127, so `run` * |level| must be at most 128.
struct Scheme {
  int run;  // In quads.
  int minimums = 0;
  bool has_multipliers = false;
  bool is_around_32 = false;  // The stored levels are 32 too high.
  bool is_signed = false;
  int tile_tokens = 4;  // As many as the registers hold.
};

// The exact dot products of a group with kTokens blocks.
template <Scheme kScheme, int kTokens, int kCount>
WEFT_INLINE void DotGroups(const Group* groups, const ActivationBlock* blocks,
                           Ints (&dots)[kTokens][kCount]) {
  Shorts runs[kTokens][kCount];
  WEFT_UNROLL
  for (int quad = 0; quad < kQuads; ++quad) {
    const int half = 2 * quad / kQuads;
    WEFT_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const Words activations = BroadcastWord(&blocks[token].levels[4 * quad]);
      WEFT_UNROLL
      for (int strip = 0; strip < kCount; ++strip) {
        // The instruction wants one side unsigned. Adding 128 would make it saturate, so signed
        // weights hand their signs to the activations.
        const Words levels = groups[strip].levels[quad];
        Shorts run = kScheme.is_signed ? DotBytePairs(ApplyByteSigns(levels, levels),
                                                      ApplyByteSigns(activations, levels))
                                       : DotBytePairs(levels, activations);
        if (quad % kScheme.run != 0) {
          run += runs[token][strip];
        } else if (kScheme.is_around_32) {
          // The run may wrap on its way, but ends in range.
          run += reinterpret_cast<Shorts>(BroadcastWord(blocks[token].offsets[half]));
        }
        if ((quad + 1) % kScheme.run != 0) {
          runs[token][strip] = InRegister(run);
          continue;
        }
        const Ints wide = DotShortPairs(
            run, kScheme.has_multipliers ? groups[strip].multipliers[half] : Shorts{} + 1);
        dots[token][strip] = InRegister(quad < kScheme.run ? wide : dots[token][strip] + wide);
      }
    }
  }
}

template <Scheme kScheme>
WEFT_INLINE Floats AddScaled(Ints dot, const Group& group, const ActivationBlock& block,
                             Floats sum) {
  sum = Fma(ToFloats(dot), group.scale * block.scale, sum);
  if constexpr (kScheme.minimums == 1) sum = Fma(group.minimums[0], Broadcast(block.sum), sum);
  if constexpr (kScheme.minimums == 2) {
    sum = Fma(group.minimums[0], Broadcast(block.half_sums[0]), sum);
    sum = Fma(group.minimums[1], Broadcast(block.half_sums[1]), sum);
  }
  return sum;
}

// Adds a panel's group to the sums of all tokens. The integers need the registers, so the f32 sums
// live in the L1 cache.
template <Scheme kScheme, int kTokens = kScheme.tile_tokens>
WEFT_INLINE void AddGroup(const Group* groups, const ActivationBlock* blocks, int tokens,
                          float* sums) {
  for (; tokens >= kTokens; tokens -= kTokens, blocks += kTokens, sums += kTokens * kPanelRows) {
    Ints dots[kTokens][kStrips];
    DotGroups<kScheme>(groups, blocks, dots);
    WEFT_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const ActivationBlock& block = blocks[token];
      Floats updated[kStrips];
      WEFT_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        const Floats sum = LoadFloats(sums + token * kPanelRows + strip * kLanes);
        updated[strip] = AddScaled<kScheme>(dots[token][strip], groups[strip], block, sum);
      }
      WEFT_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        Store(updated[strip], sums + token * kPanelRows + strip * kLanes);
      }
    }
  }
  if constexpr (kTokens > 1) AddGroup<kScheme, kTokens - 1>(groups, blocks, tokens, sums);
}

// One copy of the code serves every format with this scheme.
template <Scheme kScheme>
[[gnu::noinline]] void AddGroupToAll(const Group* groups, const ActivationBlock* blocks, int tokens,
                                     float* sums) {
  AddGroup<kScheme>(groups, blocks, tokens, sums);
}

// A Format has the GGUF Block, a Scheme, a Pack function and Unpack(StripReader, group).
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

  // Hardware prefetchers stop at page boundaries and fall behind a loop that also computes.
  static WEFT_INLINE void Prefetch(const std::byte* block, int group) {
    constexpr int kDistance = 2048;
    constexpr int kGroupBytes = kBlockBytes / kGroups;
    WEFT_UNROLL
    for (int line = 0; line < kGroupBytes; line += 64) {
      __builtin_prefetch(block + group * kGroupBytes + kDistance + line);
    }
  }

  // Levels go from memory to the multiplier in registers.
  static void MultiplyOne(const PanelProduct& product, PanelSums& sums) {
    Floats totals[kStrips] = {};
    const std::byte* block = product.panel;
    const ActivationBlock* activations = product.blocks;
    for (int64_t left = product.columns / Format::Block::kSize; left > 0;
         --left, block += kBlockBytes) {
      WEFT_UNROLL
      for (int index = 0; index < kGroups; ++index, ++activations) {
        Prefetch(block, index);
        WEFT_UNROLL
        for (int strip = 0; strip < kStrips; ++strip) {
          const Group group = Format::Unpack({block, strip}, index);
          Ints dot[1][1];
          DotGroups<kScheme>(&group, activations, dot);
          totals[strip] = AddScaled<kScheme>(dot[0][0], group, *activations, totals[strip]);
        }
      }
    }
    WEFT_UNROLL
    for (int strip = 0; strip < kStrips; ++strip)
      Store(totals[strip], &sums.tokens[0][strip * kLanes]);
  }

  // Each group is unpacked once for all tokens, whose blocks then stream by in memory order.
  static void MultiplyMany(const PanelProduct& product, PanelSums& sums) {
    const int tokens = product.tokens;
    std::memset(sums.tokens, 0, tokens * sizeof(sums.tokens[0]));
    const std::byte* block = product.panel;
    const ActivationBlock* activations = product.blocks;
    for (int64_t left = product.columns / Format::Block::kSize; left > 0;
         --left, block += kBlockBytes) {
      WEFT_UNROLL
      for (int index = 0; index < kGroups; ++index, activations += tokens) {
        Prefetch(block, index);
        const Group groups[kStrips] = {Format::Unpack({block, 0}, index),
                                       Format::Unpack({block, 1}, index)};
        AddGroupToAll<kScheme>(groups, activations, tokens, reinterpret_cast<float*>(&sums));
      }
    }
  }
};

}  // namespace weft::cpu::WEFT_ISA
