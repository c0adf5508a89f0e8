// IQ4_NL: value = scale * level, where four bits choose one of 16 unevenly spaced levels.
#pragma once

#include "base/float16.h"
#include "kernels/quant/codebooks.h"
#include "kernels/quant/levels.h"

namespace weft::quant {

struct IQ4_NL {
  static constexpr int kSize = 32;

  Float16 scale;
  Nibbles codes;

  void Decode(float* values) const { DecodeCodes(codes, kIq4Levels, scale.ToFloat(), values); }
};

}  // namespace weft::quant
