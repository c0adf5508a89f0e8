// The operations of vector_portable.h in AVX2, FMA and F16C.
#pragma once

#include <immintrin.h>

#define WEFT_LANES 8
#include "kernels/cpu/simd/vector_types.h"

namespace weft::cpu::WEFT_ISA {

inline constexpr int kRegisters = 16;

template <typename Vector>
__m256i Raw(Vector vector) {
  return reinterpret_cast<__m256i>(vector);
}

inline Floats Fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

inline Floats FromFloat16(Halves halves) {
  return _mm256_cvtph_ps(reinterpret_cast<__m128i>(halves));
}

inline Halves ToFloat16(Floats floats) {
  return reinterpret_cast<Halves>(_mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
}

inline Words ZeroExtend(Halves halves) {
  return reinterpret_cast<Words>(_mm256_cvtepu16_epi32(reinterpret_cast<__m128i>(halves)));
}

inline void StoreAsBytes(const Words (&values)[4], int8_t* bytes) {
  const auto packed = reinterpret_cast<Words>(
      _mm256_packs_epi16(_mm256_packs_epi32(Raw(values[0]), Raw(values[1])),
                         _mm256_packs_epi32(Raw(values[2]), Raw(values[3]))));
  // Packing works within each 128-bit half.
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(bytes),
                      Raw(__builtin_shufflevector(packed, packed, 0, 4, 1, 5, 2, 6, 3, 7)));
}

inline Words LookUpBytes(const void* table, Words indices) {
  const __m128i bytes = _mm_loadu_si128(static_cast<const __m128i*>(table));
  return reinterpret_cast<Words>(
      _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes), Raw(indices)));
}

inline Words ApplyByteSigns(Words values, Words signs) {
  return reinterpret_cast<Words>(_mm256_sign_epi8(Raw(values), Raw(signs)));
}

inline Shorts DotBytePairs(Words unsigned_bytes, Words signed_bytes) {
  return reinterpret_cast<Shorts>(_mm256_maddubs_epi16(Raw(unsigned_bytes), Raw(signed_bytes)));
}

inline Ints DotShortPairs(Shorts left, Shorts right) {
  return reinterpret_cast<Ints>(_mm256_madd_epi16(Raw(left), Raw(right)));
}

template <typename Vector>
Vector InRegister(Vector value) {
  asm volatile("" : "+x"(value));
  return value;
}

}  // namespace weft::cpu::WEFT_ISA
