// The operations of vector_portable.h in AVX-512.
#pragma once

#ifndef WEFT_SIMULATED_INTRINSICS
#include <immintrin.h>
#endif

#define WEFT_LANES 16
#define WEFT_PERMUTES_SHORTS
#include "kernels/cpu/simd/vector_types.h"

namespace weft::cpu::WEFT_ISA {

inline constexpr int kRegisters = 32;

// GCC 12 takes the unmasked conversions for reading something uninitialized.
inline constexpr uint16_t kAllLanes = 0xFFFF;

template <typename Vector>
__m512i Raw(Vector vector) {
  return reinterpret_cast<__m512i>(vector);
}

inline Floats Fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

inline Floats FromFloat16(Halves halves) {
  return _mm512_maskz_cvtph_ps(kAllLanes, reinterpret_cast<__m256i>(halves));
}

inline Halves ToFloat16(Floats floats) {
  return reinterpret_cast<Halves>(
      _mm512_maskz_cvtps_ph(kAllLanes, floats, _MM_FROUND_TO_NEAREST_INT));
}

inline Words ZeroExtend(Halves halves) {
  return reinterpret_cast<Words>(
      _mm512_maskz_cvtepu16_epi32(kAllLanes, reinterpret_cast<__m256i>(halves)));
}

inline void StoreAsBytes(const Words (&values)[2], int8_t* bytes) {
  using Bytes = int8_t __attribute__((vector_size(kLanes), aligned(1)));
  for (int i = 0; i < 2; ++i) {
    reinterpret_cast<Bytes*>(bytes)[i] = __builtin_convertvector(values[i], Bytes);
  }
}

inline Words LookUpBytes(const void* table, Words indices) {
  const __m128i bytes = _mm_loadu_si128(static_cast<const __m128i*>(table));
  return reinterpret_cast<Words>(
      _mm512_shuffle_epi8(_mm512_maskz_broadcast_i32x4(kAllLanes, bytes), Raw(indices)));
}

// The low bits of each of `indices` pick one of this many shorts at `table`, which is aligned.
inline constexpr int kPermutedShorts = 64;
inline Shorts PermuteShorts(const uint16_t* table, Shorts indices) {
  const auto* halves = reinterpret_cast<const __m512i*>(table);
  return reinterpret_cast<Shorts>(_mm512_permutex2var_epi16(halves[0], Raw(indices), halves[1]));
}
// In a larger table, a load for each index is faster.
inline constexpr int kMostPermutedEntries = 512;

inline Words ApplyByteSigns(Words values, Words signs) {
  using Bytes = int8_t __attribute__((vector_size(sizeof(Words))));
  const auto bytes = reinterpret_cast<Bytes>(values);
  return reinterpret_cast<Words>(reinterpret_cast<Bytes>(signs) < 0 ? -bytes : bytes);
}

inline Shorts DotBytePairs(Words unsigned_bytes, Words signed_bytes) {
  return reinterpret_cast<Shorts>(_mm512_maddubs_epi16(Raw(unsigned_bytes), Raw(signed_bytes)));
}

inline Ints DotShortPairs(Shorts left, Shorts right) {
  return reinterpret_cast<Ints>(_mm512_madd_epi16(Raw(left), Raw(right)));
}

template <typename Vector>
Vector InRegister(Vector value) {
#ifndef WEFT_SIMULATED_INTRINSICS
  asm volatile("" : "+v"(value));
#endif
  return value;
}

}  // namespace weft::cpu::WEFT_ISA
