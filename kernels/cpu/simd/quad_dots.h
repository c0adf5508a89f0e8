// A group's dot products, for instruction sets that add four products of bytes to an int32. In
// place of the three operations on bytes and shorts, such a set supplies:
//
//   Ints AddQuadDots(Ints sums, Words levels, Words activations)
//   bool kDotsSignedLevels: whether it reads the levels as signed, as it does the activations.
#pragma once

#include <cstdint>

#include "kernels/cpu/simd/group.h"

namespace weft::cpu::WEFT_ISA {

// Enough chains to hide the instruction's latency, as far as the registers hold them.
constexpr int TileTokens(Scheme scheme) {
  if (kStrips == 1) return 8;
  return scheme.has_multipliers ? 3 : 4;
}

// For levels of up to this magnitude: one whose offsets a block has ready, if there is one.
constexpr Scheme SchemeFor(int largest, bool has_multipliers) {
  if (has_multipliers && largest <= 32) return kSignedHalves;
  return {.run = 1, .has_multipliers = has_multipliers, .is_signed = true};
}

// The byte that DotGroup takes for zero.
constexpr int ZeroLevel(Scheme scheme) {
  return scheme.is_signed && !kDotsSignedLevels ? 128 : scheme.middle;
}

WEFT_INLINE Words AsMultipliers(Ints values) { return reinterpret_cast<Words>(values); }

// Unsigned ones have a middle of 128.
WEFT_INLINE Words AsSignedLevels(Words bytes) {
  return kDotsSignedLevels ? bytes : bytes ^ 0x80808080;
}

// What a sum starts from, so that it ends as if its levels were centred.
WEFT_INLINE uint32_t OffsetFor(uint32_t middle, uint32_t first_sum, uint32_t last_sum) {
  return -middle * (first_sum + last_sum);
}

template <Scheme kScheme>
WEFT_INLINE Ints StartOfRun(const ActivationBlock& block, int half) {
  constexpr int kZero = ZeroLevel(kScheme);
  Words start = BroadcastWord(&block.offset_for_8) * (kZero / 8);
  if (kZero == 128) start = BroadcastWord(&block.offset_for_128);
  if (kScheme.has_multipliers) start = BroadcastWord(&block.offsets_for_32[half]) * (kZero / 32);
  return reinterpret_cast<Ints>(start);
}

// The exact dot products of a group with kTokens blocks.
template <Scheme kScheme, int kTokens, typename AnyGroup>
WEFT_INLINE void DotGroup(const AnyGroup& group, const ActivationBlock* blocks,
                          Ints (&dots)[kTokens][kStrips]) {
  constexpr int kRun = kScheme.has_multipliers ? kQuads / 2 : kQuads;
  Ints runs[kTokens][kStrips] = {};
  WEFT_UNROLL
  for (int quad = 0; quad < kQuads; ++quad) {
    const int half = quad / kRun;
    WEFT_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      const Words activations = BroadcastWord(&blocks[token].levels[4 * quad]);
      WEFT_UNROLL
      for (int strip = 0; strip < kStrips; ++strip) {
        Ints& run = runs[token][strip];
        if (quad % kRun == 0) run = StartOfRun<kScheme>(blocks[token], half);
        run = InRegister(AddQuadDots(run, group.Levels(strip, quad), activations));
        if ((quad + 1) % kRun != 0) continue;
        if (kScheme.has_multipliers) {
          run *= reinterpret_cast<Ints>(group.ScalesOf(strip).multipliers[half]);
        }
        dots[token][strip] = half == 0 ? run : dots[token][strip] + run;
      }
    }
  }
}

}  // namespace weft::cpu::WEFT_ISA
