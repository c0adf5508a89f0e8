// From the tiles of quantized_tile.h to f16 ones, for a page's first `slots` positions. These stay
// in the core's cache, where all the queries that see the page read them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/float16.h"
#include "base/token.h"
#include "kernels/cpu/quantized_tile.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu::WEFT_ISA {

// Each lane's level is in its highest bits.
template <KvType kType>
WEFT_INLINE Halves ScaleLevels(Words levels, Floats scale) {
  return ToFloat16(ToFloats(reinterpret_cast<Ints>(levels) >> (32 - static_cast<int>(kType))) *
                   scale);
}

template <KvType kType>
constexpr uint32_t ShiftToTop(int element) {
  return 32 - static_cast<int>(kType) - ShiftOfLevel(kType, element);
}

template <KvType kType>
void ExpandKeys(const std::byte* tile, int size, int slots, Float16* keys) {
  const auto* scales =
      reinterpret_cast<const Float16*>(tile + kPageTokens * KvElementBytes(kType, size));
  for (int first = 0; first < size; first += 8) {
    const auto* words =
        reinterpret_cast<const uint32_t*>(tile) + WordOfLevel(kType, first) * kPageTokens;
    for (int slot = 0; slot < slots; slot += kLanes) {
      const Floats scale =
          FromFloat16(Load<Halves>(scales + first / kKvBlockSize * kPageTokens + slot));
      WEFT_UNROLL
      for (int i = 0; i < 8; ++i) {
        const auto levels = Load<Words>(words + WordOfLevel(kType, i) * kPageTokens + slot);
        Store(ScaleLevels<kType>(levels << ShiftToTop<kType>(i), scale),
              keys + (first + i) * kPageTokens + slot);
      }
    }
  }
}

template <KvType kType>
void ExpandValues(const std::byte* tile, int size, int slots, Float16* values) {
  using Pairs = uint64_t __attribute__((vector_size(32)));
  constexpr Words kShifts = {ShiftToTop<kType>(0), ShiftToTop<kType>(1), ShiftToTop<kType>(2),
                             ShiftToTop<kType>(3), ShiftToTop<kType>(4), ShiftToTop<kType>(5),
                             ShiftToTop<kType>(6), ShiftToTop<kType>(7)};
  const std::byte* scales = tile + kPageTokens * KvElementBytes(kType, size);
  for (int slot = 0; slot < slots; ++slot) {
    for (int first = 0; first < size; first += kKvBlockSize, scales += sizeof(Float16)) {
      const Floats scale = FromFloat16(Halves{} + Load<uint16_t>(scales));
      for (int left = std::min(kKvBlockSize, size - first); left > 0; left -= 8) {
        const Words levels = WordsForEight(kType) == 1
                                 ? BroadcastWord(tile)
                                 : reinterpret_cast<Words>(Pairs{} + Load<uint64_t>(tile));
        Store(ScaleLevels<kType>(levels << kShifts, scale), values);
        tile += KvElementBytes(kType, 8);
        values += 8;
      }
    }
  }
}

}  // namespace weft::cpu::WEFT_ISA
