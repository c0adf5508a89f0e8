// AVX2 with the dot product of AVX-VNNI.
#pragma once

#include "kernels/cpu/simd/vector_avx2.h"

#define WEFT_QUAD_DOTS

namespace weft::cpu::WEFT_ISA {

inline constexpr bool kDotsSignedLevels = false;

inline Ints AddQuadDots(Ints sums, Words levels, Words activations) {
  return reinterpret_cast<Ints>(_mm256_dpbusd_avx_epi32(Raw(sums), Raw(levels), Raw(activations)));
}

}  // namespace weft::cpu::WEFT_ISA
