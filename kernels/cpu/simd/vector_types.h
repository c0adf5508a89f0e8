// Vectors of WEFT_LANES 32-bit lanes. The compiler provides their arithmetic, comparisons and
// shuffles.
#pragma once

#include <cstdint>

namespace weft::cpu::WEFT_ISA {

inline constexpr int kLanes = WEFT_LANES;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));   // Or four bytes in each lane.
using Shorts = uint16_t __attribute__((vector_size(4 * kLanes)));  // Two in each. Signed, wrapping.
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));  // One for each lane.

}  // namespace weft::cpu::WEFT_ISA
