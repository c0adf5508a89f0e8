// The writes to the cache that are not fused with RoPE.

#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/attention/quantized_tile.h"

namespace weft::cuda::attention {
namespace {

constexpr int kCopyThreads = 256;
constexpr int kQuantizeThreads = 32;

WEFT_KERNEL(kCopyThreads) CopyPages(CopyArguments a) {
  LetNextKernelStart();
  const Destination to = a.destinations[BlockIndex().x];
  WaitForPreviousKernel();
  const int64_t packets = a.page_bytes / kCopiedBytes;
  const int64_t packet = BlockIndex().y * kCopyThreads + ThreadIndex();
  if (to.copied_page == kNoPage || packet >= packets) return;
  auto* cache = reinterpret_cast<Words<kCopiedBytes / 4>*>(a.cache);
  cache[to.page * packets + packet] = cache[to.copied_page * packets + packet];
}

// It keeps masked values finite as RopeAndStore does, but by their scales alone.
WEFT_KERNEL(kQuantizeThreads) QuantizeAndStore(QuantizeArguments a) {
  LetNextKernelStart();
  const int size = a.heads.size;
  const int64_t row = BlockIndex().x;
  const int in_row = BlockIndex().y * kQuantizeThreads + ThreadIndex();
  const int kv_head = in_row / KvBlocks(size);
  const int block = in_row % KvBlocks(size);
  const Destination to = a.destinations[row];
  WaitForPreviousKernel();
  if (kv_head >= a.heads.kv) return;

  const int first = block * kKvBlockSize;
  const int count = Min(size - first, int{kKvBlockSize});
  const int64_t offset = (row * a.heads.kv + kv_head) * size + first;
  Float16 key_scale = KvScale(a.type, a.keys + offset, count);
  Float16 value_scale = KvScale(a.type, a.values + offset, count);
  if (value_scale.bits == kSpoiltKvScale) {
    key_scale = value_scale;
    value_scale = {0};
  }

  const int tile_bytes = TileBytes(size, a.type);
  std::byte* keys = a.cache + KeysOffset(to.page, kv_head, a.heads.kv, tile_bytes);
  std::byte* values = keys + tile_bytes;
  WEFT_NO_UNROLL
  for (int i = 0; i < count; i += 8) {
    const int piece = (to.slot * size + first + i) / 8;
    StorePiece(a.type, a.keys + offset + i, key_scale, piece, keys);
    StorePiece(a.type, a.values + offset + i, value_scale, piece, values);
  }
  const auto scale_of = [&](std::byte* tile, int slot) -> Float16& {
    return *reinterpret_cast<Float16*>(tile + ScaleOffset(a.type, size, slot, block));
  };
  scale_of(keys, to.slot) = key_scale;
  scale_of(values, to.slot) = value_scale;
  if (to.clears_rest == 0) return;
  WEFT_NO_UNROLL
  for (int slot = to.slot + 1; slot < kPageTokens; ++slot) scale_of(values, slot) = {0};
}

}  // namespace

Kernel<CopyArguments> CopyPagesKernel() { return {"CopyPages", CopyPages, kCopyThreads}; }
Kernel<QuantizeArguments> QuantizeAndStoreKernel() {
  return {"QuantizeAndStore", QuantizeAndStore, kQuantizeThreads};
}

}  // namespace weft::cuda::attention
