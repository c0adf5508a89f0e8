// Looks up entries of a grid for all the rows of a strip.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cpu/simd/formats.h"
#include "kernels/quant/grid.h"

namespace weft::cpu::WEFT_ISA {

// The entries of a lane's two indices. Byte b of each has the code of value b in its low nibble,
// and that of any value 4 + b in its high one.
struct EntryPair {
  Words at[2];
};

// A load for each entry.
template <typename Grid>
struct LoadedEntries {
  static constexpr bool kReadsMemory = true;
  alignas(64) static constexpr auto kEntries = quant::Rearranged<uint32_t, Grid>([](int i) {
    return i % 4 * 8 + i / 4 * 4;
  });

  // `indices` has two in each lane's four bytes, at its start and its middle.
  template <typename Index>
  static WEFT_INLINE EntryPair LookUp(const std::byte* indices) {
    const auto entry = [&](int i) { return kEntries[Load<Index>(indices + 2 * i)]; };
    return {FromLanes<Words>([&](int lane) { return entry(2 * lane); }),
            FromLanes<Words>([&](int lane) { return entry(2 * lane + 1); })};
  }
};

#ifdef WEFT_PERMUTES_SHORTS

// For a grid that fits the registers: a permutation for each kPermutedShorts of its entries.
template <typename Grid>
struct PermutedEntries {
  static constexpr bool kReadsMemory = false;
  static constexpr int kBits = 16 / Grid::kWidth;
  alignas(64) static constexpr auto kEntries = quant::Rearranged<uint16_t, Grid>([](int i) {
    return i % 2 * 8 + i / 2 * kBits;
  });

  template <int kCount>
  static WEFT_INLINE Shorts Among(const uint16_t* entries, Shorts indices) {
    if constexpr (kCount == kPermutedShorts) {
      return PermuteShorts(entries, indices);
    } else {
      const Shorts lower = Among<kCount / 2>(entries, indices);
      const Shorts upper = Among<kCount / 2>(entries + kCount / 2, indices);
      return (indices & uint16_t{kCount / 2}) != 0 ? upper : lower;
    }
  }

  static WEFT_INLINE EntryPair LookUp(Words indices) {
    const auto both = reinterpret_cast<Words>(
        Among<kEntries.size()>(kEntries.data(), reinterpret_cast<Shorts>(indices)));
    constexpr uint32_t kMask = Grid::kWidth == 4 ? 0x0707 : 0x3333;
    const auto joined = [](Words low, Words high) { return (low & kMask) | (high & kMask << 16); };
    return {joined(both, both << (16 - kBits)), joined(both >> 16, both >> kBits)};
  }
};

template <typename Grid>
using GridEntries = std::conditional_t<Grid::kEntries.size() <= kMostPermutedEntries,
                                       PermutedEntries<Grid>, LoadedEntries<Grid>>;

#else

template <typename Grid>
using GridEntries = LoadedEntries<Grid>;

#endif

}  // namespace weft::cpu::WEFT_ISA
