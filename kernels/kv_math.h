// The arithmetic of a quantized KV cache, which host and device code both call. An element reads
// back as its level times its block's scale, rounded to f16.
#pragma once

#include "base/float16.h"
#include "base/kv_type.h"

namespace weft {

// The scale of a block that has an element which is not finite, or might not read back as finite.
inline constexpr uint16_t kSpoiltKvScale = 0x7E00;

// Levels run from minus this to one less than this.
constexpr int KvLevelBound(KvType type) { return type == KvType::kQ8_0 ? 128 : 8; }

// With four bits, the element of the largest magnitude gets the level that has no opposite.
constexpr Float16 KvScale(KvType type, const float* block, int count) {
  float extreme = 0;
  float largest = 0;
  for (int i = 0; i < count; ++i) {
    const float magnitude = block[i] < 0 ? -block[i] : block[i];
    if (!(magnitude < 65000)) return {kSpoiltKvScale};
    if (magnitude > largest) {
      largest = magnitude;
      extreme = block[i];
    }
  }
  return Float16::FromFloat(type == KvType::kQ8_0 ? largest / 127 : extreme / -8);
}

constexpr int KvLevel(KvType type, float element, Float16 scale) {
  if ((scale.bits & 0x7FFF) == 0 || scale.bits == kSpoiltKvScale) return 0;
  constexpr float kRounder = 0x1.8p23F;
  const auto level = static_cast<int>(element / scale.ToFloat() + kRounder - kRounder);
  const int bound = KvLevelBound(type);
  return level < -bound ? -bound : level >= bound ? bound - 1 : level;
}

}  // namespace weft
