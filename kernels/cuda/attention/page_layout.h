// Where keys and values lie in a page. For each KV head, a page has a tile of keys and then a tile
// of values, both as tensor cores read them from shared memory, so that loading one is a flat copy.
// quantized_tile.h has the tiles of the other types than f16.
#pragma once

#include <cstdint>

#include "base/kv_type.h"
#include "base/token.h"
#include "kernels/cuda/device/primitives.h"

namespace weft::cuda::attention {

// A tile is a matrix of f16, cut into Swizzled panels of this many columns.
inline constexpr int kPanelColumns = 64;
inline constexpr int kPanelRowBytes = 2 * kPanelColumns;
inline constexpr int kPanelBytes = kPageTokens * kPanelRowBytes;  // If there are several.
static_assert(kPageTokens == kPanelColumns);

// A tile has a row for each slot if that fills whole panels. Otherwise it is one panel with a row
// for each element, which needs no padding either but is slower to write.
WEFT_HOST_DEVICE constexpr bool SlotsAreRows(int head_size) {
  return head_size % kPanelColumns == 0;
}

WEFT_HOST_DEVICE constexpr int TileBytes(int head_size, KvType type = KvType::kF16) {
  return kPageTokens * KvBytes(type, head_size);
}

WEFT_HOST_DEVICE constexpr int OffsetInTile(int row, uint32_t column) {
  return column / kPanelColumns * kPanelBytes + Swizzled(row, column % kPanelColumns / 8) +
         column % 8 * 2;
}

WEFT_HOST_DEVICE constexpr int ElementOffset(int head_size, int slot, int element) {
  return SlotsAreRows(head_size) ? OffsetInTile(slot, element) : OffsetInTile(element, slot);
}

// Of a head's tile of keys, in the cache.
WEFT_HOST_DEVICE constexpr int64_t KeysOffset(int page, int kv_head, int kv_heads, int tile_bytes) {
  return (int64_t{page} * kv_heads + kv_head) * (int64_t{2} * tile_bytes);
}

}  // namespace weft::cuda::attention
