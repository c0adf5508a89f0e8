// The operations of vector_portable.h and quad_dots.h in NEON with the dot product extension.
#pragma once

#include <arm_neon.h>

#define WEFT_LANES 4
#define WEFT_QUAD_DOTS
#include "kernels/cpu/simd/vector_types.h"

namespace weft::cpu::WEFT_ISA {

inline constexpr int kRegisters = 32;
inline constexpr bool kDotsSignedLevels = true;

inline Floats Fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

inline Floats FromFloat16(Halves halves) { return vcvt_f32_f16(vreinterpret_f16_u16(halves)); }
inline Halves ToFloat16(Floats floats) { return vreinterpret_u16_f16(vcvt_f16_f32(floats)); }
inline Words ZeroExtend(Halves halves) { return vmovl_u16(halves); }

inline void StoreAsBytes(const Words (&values)[8], int8_t* bytes) {
  for (int i = 0; i < 8; i += 2) {
    const uint16x8_t shorts = vmovn_high_u32(vmovn_u32(values[i]), values[i + 1]);
    vst1_s8(bytes + i * kLanes, vreinterpret_s8_u8(vmovn_u16(shorts)));
  }
}

inline Words LookUpBytes(const void* table, Words indices) {
  const uint8x16_t bytes = vld1q_u8(static_cast<const uint8_t*>(table));
  return vreinterpretq_u32_u8(vqtbl1q_u8(bytes, vreinterpretq_u8_u32(indices)));
}

inline Ints AddQuadDots(Ints sums, Words levels, Words activations) {
  return vdotq_s32(sums, vreinterpretq_s8_u32(levels), vreinterpretq_s8_u32(activations));
}

template <typename Vector>
Vector InRegister(Vector value) {
  asm volatile("" : "+w"(value));
  return value;
}

}  // namespace weft::cpu::WEFT_ISA
