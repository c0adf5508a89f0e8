// A page's quantized keys or values of one head: words of signed levels, and then the scales.
//
// Keys are [word][position] and [block][position], so that a vector holds neighbouring positions.
// Values are [position][word] and [position][block].
#pragma once

#include <cstddef>

#include "base/kv_type.h"

namespace weft::cpu {

// Eight elements take one word or two. They alternate between two.
constexpr int WordsForEight(KvType type) { return static_cast<int>(type) / 4; }
constexpr int WordOfLevel(KvType type, int element) {
  return element / 8 * WordsForEight(type) + element % WordsForEight(type);
}
constexpr int ShiftOfLevel(KvType type, int element) {
  return element % 8 / WordsForEight(type) * static_cast<int>(type);
}

enum class TileOf { kKeys, kValues };

void QuantizeIntoTile(KvType type, TileOf kind, const float* head, int size, int slot,
                      std::byte* tile);

}  // namespace weft::cpu
