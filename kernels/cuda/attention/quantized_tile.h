// A page's quantized keys or values of one head: levels as [slot][element], and then scales as
// [slot][block]. A level is stored plus its type's bound, which makes it unsigned. With four bits,
// a word has four elements in its bytes' low halves and the next four in their high halves.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/attention/page_layout.h"
#include "kernels/kv_math.h"

namespace weft::cuda::attention {

WEFT_HOST_DEVICE constexpr int ScaleOffset(KvType type, int head_size, int slot, int block) {
  return kPageTokens * KvElementBytes(type, head_size) + 2 * (slot * KvBlocks(head_size) + block);
}

// Eight elements are a piece. Pieces are numbered through the tile.
WEFT_DEVICE void StorePiece(KvType type, const float* elements, Float16 scale, int piece,
                            std::byte* tile) {
  Words<2> levels = {};
  WEFT_UNROLL
  for (int i = 0; i < 8; ++i) {
    const uint32_t level = KvLevel(type, elements[i], scale) + KvLevelBound(type);
    levels.at[i / 4] |= level << (i % 4 * 8);
  }
  if (type == KvType::kQ8_0) {
    reinterpret_cast<Words<2>*>(tile)[piece] = levels;
  } else {
    reinterpret_cast<uint32_t*>(tile)[piece] = levels.at[0] | levels.at[1] << 4;
  }
}

// As f16. `scale` is the address of its block's.
WEFT_DEVICE Words<4> ExpandPiece(KvType type, const std::byte* tile, uint32_t piece,
                                 const std::byte* scale) {
  // Under the byte 0x64, a byte is an f16 of 1,024 more than itself.
  constexpr uint32_t kExponents = 0x64646464;
  const Half2 bias = (0x6400 + KvLevelBound(type)) * 0x10001U;
  Words<2> levels;
  if (type == KvType::kQ8_0) {
    levels = reinterpret_cast<const Words<2>*>(tile)[piece];
  } else {
    const uint32_t word = reinterpret_cast<const uint32_t*>(tile)[piece];
    levels = {{word & 0x0F0F0F0F, word >> 4 & 0x0F0F0F0F}};
  }
  const Half2 scales = BothLow(*reinterpret_cast<const uint16_t*>(scale));
  Words<4> halves;
  WEFT_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Half2 biased = PermuteBytes(levels.at[i / 2], kExponents, i % 2 == 0 ? 0x4140 : 0x4342);
    halves.at[i] = HalfMultiply(HalfSubtract(biased, bias), scales);
  }
  return halves;
}

// The block's threads together write the f16 tile that tensor cores read.
template <int kHeadSize, int kThreads>
WEFT_DEVICE void ExpandTile(KvType type, const std::byte* tile, std::byte* expanded) {
  WEFT_NO_UNROLL
  for (uint32_t piece = ThreadIndex(); piece < kPageTokens * kHeadSize / 8; piece += kThreads) {
    const int slot = static_cast<int>(piece / (kHeadSize / 8));
    const int element = static_cast<int>(piece % (kHeadSize / 8) * 8);
    const Words<4> halves = ExpandPiece(
        type, tile, piece, tile + ScaleOffset(type, kHeadSize, slot, element / kKvBlockSize));
    if constexpr (SlotsAreRows(kHeadSize)) {
      *reinterpret_cast<Words<4>*>(expanded + OffsetInTile(slot, element)) = halves;
    } else {
      WEFT_UNROLL
      for (int i = 0; i < 8; ++i) {
        *reinterpret_cast<uint16_t*>(expanded + OffsetInTile(element + i, slot)) =
            static_cast<uint16_t>(halves.at[i / 2] >> (i % 2 * 16));
      }
    }
  }
}

}  // namespace weft::cuda::attention
