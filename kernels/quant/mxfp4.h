// MXFP4: 4-bit floats, with a sign and two bits of exponent, under a power of two. Their levels are
// twice their values.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/quant/codebooks.h"
#include "kernels/quant/levels.h"

namespace weft::quant {

struct MXFP4 {
  static constexpr int kSize = 32;

  uint8_t exponent;
  Nibbles codes;

  // 2^(exponent - 128). The two smallest are subnormal.
  float Scale() const {
    return std::bit_cast<float>(exponent < 2 ? 0x200000U << exponent : (exponent - 1U) << 23);
  }

  void Decode(float* values) const { DecodeCodes(codes, kMxfp4Levels, Scale(), values); }
};

}  // namespace weft::quant
