// AVX-512 with the dot product of VNNI.
#pragma once

#include "kernels/cpu/simd/vector_avx512_bw.h"

#define WEFT_QUAD_DOTS

namespace weft::cpu::WEFT_ISA {

inline constexpr bool kDotsSignedLevels = false;

inline Ints AddQuadDots(Ints sums, Words levels, Words activations) {
  return reinterpret_cast<Ints>(_mm512_dpbusd_epi32(Raw(sums), Raw(levels), Raw(activations)));
}

}  // namespace weft::cpu::WEFT_ISA
