// How the KV cache keeps a head's key or value at one position.
#pragma once

namespace weft {

// A type's value is its bits for each element. The quantized ones add an f16 scale for each block.
enum class KvType { kF16 = 16, kQ8_0 = 8, kQ4_0 = 4 };

// A head's last block may be shorter.
inline constexpr int kKvBlockSize = 32;

constexpr int KvBlocks(int head_size) { return (head_size + kKvBlockSize - 1) / kKvBlockSize; }

constexpr int KvElementBytes(KvType type, int head_size) {
  return head_size * static_cast<int>(type) / 8;
}

constexpr int KvBytes(KvType type, int head_size) {
  return KvElementBytes(type, head_size) + (type == KvType::kF16 ? 0 : 2 * KvBlocks(head_size));
}

}  // namespace weft
