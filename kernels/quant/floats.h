// The floating-point types, as blocks of one value.
#pragma once

#include "base/float16.h"

namespace weft::quant {

struct F32 {
  static constexpr int kSize = 1;

  float value;

  void Decode(float* values) const { *values = value; }
  static F32 Encode(const float* values) { return {*values}; }
};

template <typename Half>
struct HalfPrecision {
  static constexpr int kSize = 1;

  Half value;

  void Decode(float* values) const { *values = value.ToFloat(); }
  static HalfPrecision Encode(const float* values) { return {Half::FromFloat(*values)}; }
};
using F16 = HalfPrecision<Float16>;
using BF16 = HalfPrecision<BFloat16>;

}  // namespace weft::quant
