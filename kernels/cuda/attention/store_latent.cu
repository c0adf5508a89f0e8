// The write to a latent cache, by a warp for each row and a lane for each block of its key.
//
// A key is also a value, which must be finite where it is masked. So a key that is not finite is
// stored as zeros, but for NaN in its first block, which is no part of the value.

#include "kernels/cuda/attention/latent_layout.h"

namespace weft::cuda::attention {
namespace {

static_assert(kLatentKeyOnly >= kKvBlockSize);

// A lane's.
struct LatentBlock {
  const float* elements;
  std::byte* page;
  int head_size;
  int slot;
  bool exists;  // Other lanes repeat the last block, and store nothing.
};

WEFT_DEVICE void StoreHalves(const LatentBlock& block) {
  constexpr Half2 kExponent = 0x7C00;
  Words<4> pieces[kBlockPieces];
  bool spoilt = false;
  WEFT_UNROLL
  for (int i = 0; i < kKvBlockSize / 2; ++i) {
    const Half2 both = ToHalves(block.elements[2 * i], block.elements[2 * i + 1]);
    spoilt |= (both & kExponent) == kExponent || (both >> 16 & kExponent) == kExponent;
    pieces[i / 4].at[i % 4] = both;
  }
  spoilt = Ballot(spoilt) != 0;
  if (!block.exists) return;
  WEFT_UNROLL
  for (int i = 0; i < kBlockPieces; ++i) {
    if (spoilt) pieces[i] = {{Lane() == 0 ? 0x7FFFU : 0, 0, 0, 0}};
    const int offset = OffsetInSlab(block.head_size, block.slot, Lane() * kBlockPieces + i);
    *reinterpret_cast<Words<4>*>(block.page + offset) = pieces[i];
  }
}

WEFT_DEVICE std::byte* SlabOf(const LatentBlock& block, KvType type, int slot) {
  return block.page + slot / kSlabKeys * SlabBytes(block.head_size, type);
}

WEFT_DEVICE int BlockInSlab(const LatentBlock& block, int slot) {
  return slot % kSlabKeys * KvBlocks(block.head_size) + Lane();
}

WEFT_DEVICE Float16& ScaleOf(const LatentBlock& block, KvType type, int slot) {
  return *reinterpret_cast<Float16*>(
      SlabOf(block, type, slot) + SlabScaleOffset(type, block.head_size, BlockInSlab(block, slot)));
}

WEFT_DEVICE void StoreLevels(const LatentBlock& block, KvType type) {
  Float16 scale = KvScale(type, block.elements, kKvBlockSize);
  if (Ballot(scale.bits == kSpoiltKvScale) != 0) scale.bits = Lane() == 0 ? kSpoiltKvScale : 0;
  if (!block.exists) return;
  WEFT_NO_UNROLL
  for (int i = 0; i < kBlockPieces; ++i) {
    StorePiece(type, block.elements + 8 * i, scale,
               BlockInSlab(block, block.slot) * kBlockPieces + i, SlabOf(block, type, block.slot));
  }
  ScaleOf(block, type, block.slot) = scale;
}

// The page's later slots. The step writes none of them, so there is no race.
WEFT_DEVICE void ClearRest(const LatentBlock& block, KvType type) {
  if (type == KvType::kF16) {
    const int pieces = block.head_size / 8;
    for (int i = (block.slot + 1) * pieces + Lane(); i < kPageTokens * pieces; i += kWarpLanes) {
      reinterpret_cast<Words<4>*>(block.page)[i] = {};
    }
  } else if (block.exists) {
    WEFT_NO_UNROLL
    for (int slot = block.slot + 1; slot < kPageTokens; ++slot) ScaleOf(block, type, slot) = {0};
  }
}

WEFT_KERNEL(kWarpLanes) StoreLatent(QuantizeArguments a) {
  LetNextKernelStart();
  const int size = a.heads.size;
  const int64_t row = BlockIndex().x;
  const Destination to = a.destinations[row];
  const LatentBlock block = {
      .elements = a.keys + row * size + Min(Lane() * kKvBlockSize, size - kKvBlockSize),
      .page = a.cache + int64_t{to.page} * TileBytes(size, a.type),
      .head_size = size,
      .slot = to.slot,
      .exists = Lane() < KvBlocks(size)};
  WaitForPreviousKernel();
  if (a.type == KvType::kF16) {
    StoreHalves(block);
  } else {
    StoreLevels(block, a.type);
  }
  if (to.clears_rest != 0) ClearRest(block, a.type);
}

}  // namespace

Kernel<QuantizeArguments> StoreLatentKernel() { return {"StoreLatent", StoreLatent, kWarpLanes}; }

}  // namespace weft::cuda::attention
