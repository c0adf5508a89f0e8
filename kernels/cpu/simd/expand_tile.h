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

// The levels of kLanes elements from kFirst on, each in its lane's highest bits.
template <KvType kType, int kFirst>
WEFT_INLINE Words SpreadLevels(const std::byte* words) {
  // It reads on into later levels, or the tile's scales.
  const auto packed = Load<Words>(words);
  const Words spread =
      Shuffle(packed, packed, [](int lane) { return WordOfLevel(kType, kFirst + lane); });
  return spread << FromLanes<Words>([](int lane) { return ShiftToTop<kType>(kFirst + lane); });
}

// It may write on into the next position.
template <KvType kType>
void ExpandValues(const std::byte* tile, int size, int slots, Float16* values) {
  const std::byte* scales = tile + kPageTokens * KvElementBytes(kType, size);
  for (int slot = 0; slot < slots; ++slot, tile += KvElementBytes(kType, size), values += size) {
    for (int first = 0; first < size; first += kKvBlockSize, scales += sizeof(Float16)) {
      const Floats scale = FromFloat16(Halves{} + Load<uint16_t>(scales));
      for (int i = first; i < std::min(first + kKvBlockSize, size); i += std::max(kLanes, 8)) {
        const std::byte* words = tile + KvElementBytes(kType, i);
        Store(ScaleLevels<kType>(SpreadLevels<kType, 0>(words), scale), values + i);
        if constexpr (kLanes == 4) {
          Store(ScaleLevels<kType>(SpreadLevels<kType, 4>(words), scale), values + i + 4);
        }
      }
    }
  }
}

}  // namespace weft::cpu::WEFT_ISA
