// A group's dot products, for instruction sets that multiply bytes into int16 sums of two.
// Widening those costs a multiplication, so each format puts it off for as long as its range
// allows.
#pragma once

#include <cstdint>

#include "kernels/cpu/simd/group.h"

namespace weft::cpu::WEFT_ISA {

// As many as the registers hold.
constexpr int TileTokens(Scheme scheme) {
  if (kStrips == 1) return 8;
  return scheme.run == 2 || scheme.run == 4 ? 3 : 4;
}

// The longest run for levels of up to this magnitude. Blocks have no offsets for runs under four.
constexpr Scheme SchemeFor(int largest, bool has_multipliers) {
  if (largest <= 16 && !has_multipliers) return {.run = 8, .middle = 16};
  if (largest <= 32) return {.run = 4, .middle = 32, .has_multipliers = has_multipliers};
  return {.run = largest <= 64 ? 2 : 1, .has_multipliers = has_multipliers, .is_signed = true};
}

// The byte that DotGroup takes for zero.
constexpr int ZeroLevel(Scheme scheme) { return scheme.middle; }

// Twice in each lane.
WEFT_INLINE Words AsMultipliers(Ints values) {
  const auto words = reinterpret_cast<Words>(values);
  return (words & 0xFFFF) | (words << 16);
}

WEFT_INLINE Words AsSignedLevels(Words bytes) { return bytes; }

// What a run starts from, so that it ends as if its levels were centred. It may wrap on the way.
// The sums are of the first two and of the last two of every four activations.
WEFT_INLINE uint32_t OffsetFor(uint32_t middle, uint32_t first_sum, uint32_t last_sum) {
  return (-middle * first_sum & 0xFFFF) | -middle * last_sum << 16;
}

template <int kMiddle>
WEFT_INLINE Shorts StartOfRun(const ActivationBlock& block, int half) {
  if (kMiddle == 32) return reinterpret_cast<Shorts>(BroadcastWord(&block.offsets_for_32[half]));
  return reinterpret_cast<Shorts>(BroadcastWord(&block.offset_for_8)) * uint16_t{kMiddle / 8};
}

// The exact dot products of a group with kTokens blocks.
template <Scheme kScheme, int kTokens, typename AnyGroup>
WEFT_INLINE void DotGroup(const AnyGroup& group, const ActivationBlock* blocks,
                          Ints (&dots)[kTokens][kStrips]) {
  Shorts runs[kTokens][kStrips];
  WEFT_UNROLL
  for (int quad = 0; quad < kQuads; ++quad) {
    const int half = 2 * quad / kQuads;
    WEFT_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const Words activations = BroadcastWord(&blocks[token].levels[4 * quad]);
      WEFT_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        // The instruction wants one side unsigned. Adding 128 would make it saturate, so signed
        // weights hand their signs to the activations.
        const Words levels = group.Levels(strip, quad);
        Shorts run = kScheme.is_signed ? DotBytePairs(ApplyByteSigns(levels, levels),
                                                      ApplyByteSigns(activations, levels))
                                       : DotBytePairs(levels, activations);
        if (quad % kScheme.run != 0) {
          run += runs[token][strip];
        } else if (kScheme.middle != 0) {
          run += StartOfRun<kScheme.middle>(blocks[token], half);
        }
        if ((quad + 1) % kScheme.run != 0) {
          runs[token][strip] = InRegister(run);
          continue;
        }
        const Words multipliers = kScheme.has_multipliers ? group.ScalesOf(strip).multipliers[half]
                                                          : AsMultipliers(Ints{} + 1);
        const Ints wide = DotShortPairs(run, reinterpret_cast<Shorts>(multipliers));
        dots[token][strip] = InRegister(quad < kScheme.run ? wide : dots[token][strip] + wide);
      }
    }
  }
}

}  // namespace weft::cpu::WEFT_ISA
