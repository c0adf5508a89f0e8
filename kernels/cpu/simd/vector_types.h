// Vectors of eight 32-bit lanes. The compiler provides their arithmetic, comparisons and shuffles.
#pragma once

#include <cstdint>

namespace weft::cpu {

inline constexpr int kLanes = 8;

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Words = uint32_t __attribute__((vector_size(32)));   // Or four packed bytes in each lane.
using Shorts = uint16_t __attribute__((vector_size(32)));  // Two in each lane. Signed, wrapping.
using Halves = uint16_t __attribute__((vector_size(16)));  // One for each lane.

}  // namespace weft::cpu
