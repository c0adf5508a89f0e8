// Transcendental functions whose bits depend on no library. Each passes NaN on.
#pragma once

#include "base/activation.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu::WEFT_ISA {

inline constexpr float kLargestExponent = 80;

// e^x for x up to kLargestExponent, within 3e-7 of its value. Exactly 1 at 0, and exactly 0 below
// -kLargestExponent, which keeps slow subnormals out of later arithmetic.
WEFT_INLINE Floats Exp(Floats x) {
  // x = n * ln 2 + r, with |r| <= ln 2 / 2 and ln 2 in two parts.
  const Floats rounded = Fma(x, Broadcast(1.44269504F), Broadcast(kRounder));
  const Floats n = rounded - kRounder;
  const Floats r = Fma(n, Broadcast(1.90465430e-9F), Fma(n, Broadcast(-0.693147182F), x));
  constexpr float kTaylor[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
  Floats series = Broadcast(1.0F / 720);
  WEFT_UNROLL
  for (const float coefficient : kTaylor) series = Fma(series, r, Broadcast(coefficient));
  const auto power = reinterpret_cast<Floats>((reinterpret_cast<Words>(rounded) + 127) << 23);
  return x < -kLargestExponent ? Floats{} : series * power;
}

// 1 + e^x, which stops growing where its inverse no longer matters.
WEFT_INLINE Floats OnePlusExp(Floats x) {
  return 1 + Exp(x > kLargestExponent ? Broadcast(kLargestExponent) : x);
}

WEFT_INLINE Floats Silu(Floats x) { return x / OnePlusExp(-x); }
WEFT_INLINE Floats Tanh(Floats x) { return 1 - 2 / OnePlusExp(x + x); }

WEFT_INLINE Floats Activate(Activation activation, Floats gate, Floats up) {
  if (activation == Activation::kSilu) return Silu(gate) * up;
  if (activation == Activation::kGelu) {
    return gate / OnePlusExp(-gate * (kGeluLinear + kGeluCubic * gate * gate)) * up;
  }
  const Floats limit = Broadcast(kClampedLimit);
  const Floats capped = gate > limit ? limit : gate;
  const Floats clamped = Max(-limit, up > limit ? limit : up);
  // The last terms keep an infinity from being clamped away.
  return capped / OnePlusExp(-kClampedSlope * capped) * (clamped + 1) + gate * 0 + up * 0;
}

}  // namespace weft::cpu::WEFT_ISA
