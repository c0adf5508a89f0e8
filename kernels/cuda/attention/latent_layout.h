// A latent page is two slabs of 32 positions, so that two fit any card's shared memory. An f16 slab
// is [slot][element], with its pieces swizzled. A quantized one is a quantized tile of 32 slots.
#pragma once

#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/attention/quantized_tile.h"

namespace weft::cuda::attention {

inline constexpr int kSlabKeys = 32;
inline constexpr int kPageSlabs = kPageTokens / kSlabKeys;
inline constexpr int kBlockPieces = kKvBlockSize / 8;

WEFT_HOST_DEVICE constexpr int SlabBytes(int head_size, KvType type = KvType::kF16) {
  return kSlabKeys * KvBytes(type, head_size);
}

// Of a slot's eight elements. The head size is a multiple of 64.
WEFT_HOST_DEVICE constexpr int OffsetInSlab(int head_size, int slot, int piece) {
  return slot * 2 * head_size + ((piece ^ (slot & 7)) << 4);
}

// `block` is counted through the slab.
WEFT_HOST_DEVICE constexpr int SlabScaleOffset(KvType type, int head_size, int block) {
  return kSlabKeys * KvElementBytes(type, head_size) + 2 * block;
}

}  // namespace weft::cuda::attention
