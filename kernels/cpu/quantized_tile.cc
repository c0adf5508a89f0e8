#include "kernels/cpu/quantized_tile.h"

#include <algorithm>
#include <cstdint>

#include "base/token.h"
#include "kernels/kv_math.h"

namespace weft::cpu {

void QuantizeIntoTile(KvType type, TileOf kind, const float* head, int size, int slot,
                      std::byte* tile) {
  const int word_count = KvElementBytes(type, size) / 4;
  auto* words = reinterpret_cast<uint32_t*>(tile);
  auto* scales = reinterpret_cast<Float16*>(words + kPageTokens * word_count);
  const auto at = [&](int index, int count) {
    return kind == TileOf::kKeys ? index * kPageTokens + slot : slot * count + index;
  };
  for (int word = 0; word < word_count; ++word) words[at(word, word_count)] = 0;
  const uint32_t field = 2 * KvLevelBound(type) - 1;
  for (int first = 0; first < size; first += kKvBlockSize) {
    const int end = std::min(first + kKvBlockSize, size);
    const Float16 scale = KvScale(type, head + first, end - first);
    scales[at(first / kKvBlockSize, KvBlocks(size))] = scale;
    for (int i = first; i < end; ++i) {
      words[at(WordOfLevel(type, i), word_count)] |= (KvLevel(type, head[i], scale) & field)
                                                     << ShiftOfLevel(type, i);
    }
  }
}

}  // namespace weft::cpu
