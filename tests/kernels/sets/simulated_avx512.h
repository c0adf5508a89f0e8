// The AVX-512 vector header over SIMDe, for processors that have only AVX2.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/f16c.h>

#include <cstring>

// SIMDe 0.7 lacks the three conversions, so they are two of their 256-bit forms.
namespace weft::testing {

template <typename To, typename HalfTo, typename HalfFrom, typename From>
To ByHalves(From from, HalfTo (*convert)(HalfFrom)) {
  HalfFrom halves[2];
  std::memcpy(halves, &from, sizeof(from));
  const HalfTo converted[2] = {convert(halves[0]), convert(halves[1])};
  To to;
  std::memcpy(&to, converted, sizeof(to));
  return to;
}

}  // namespace weft::testing

#undef _mm512_maskz_cvtph_ps
#undef _mm512_maskz_cvtps_ph
#undef _mm512_maskz_cvtepu16_epi32
#undef _mm512_madd_epi16  // Its alias has the masked form's arguments.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_maskz_cvtph_ps(all, x) \
  weft::testing::ByHalves<__m512>(    \
      x, +[](__m128i half) { return _mm256_cvtph_ps(half); })
#define _mm512_maskz_cvtps_ph(all, x, rounding) \
  weft::testing::ByHalves<__m256i>(             \
      x, +[](__m256 half) { return _mm256_cvtps_ph(half, rounding); })
#define _mm512_maskz_cvtepu16_epi32(all, x) \
  weft::testing::ByHalves<__m512i>(         \
      x, +[](__m128i half) { return _mm256_cvtepu16_epi32(half); })
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#define WEFT_SIMULATED_INTRINSICS
#include "kernels/cpu/simd/vector_avx512.h"
