// The two 16-bit floating-point formats. Conversions from f32 round to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

namespace weft {

// IEEE 754 binary16. The conversions select between cases with masks, so loops over them vectorize.
struct Float16 {
  uint16_t bits;

  static constexpr Float16 FromFloat(float value) {
    const uint32_t sign = std::bit_cast<uint32_t>(value) & 0x80000000U;
    const uint32_t magnitude = std::bit_cast<uint32_t>(value) ^ sign;
    // Beside 0.5, f32's last place is worth 2^-24, so the addition rounds to a subnormal's unit.
    const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F);
    const uint32_t normal = (magnitude - kRebias + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
    uint32_t result = Select(magnitude < 0x38800000, subnormal & 0x7FF, normal);
    result = Select(magnitude >= 0x47800000, 0x7C00, result);
    result = Select(magnitude > 0x7F800000, 0x7E00, result);
    return {static_cast<uint16_t>(result | (sign >> 16))};
  }

  constexpr float ToFloat() const {
    const int32_t magnitude = bits & 0x7FFF;
    const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t normal = (magnitude << 13) + Select(magnitude >= 0x7C00, 2 * kRebias, kRebias);
    return std::bit_cast<float>(Select(magnitude < 0x400, subnormal, normal) |
                                ((bits & 0x8000U) << 16));
  }

 private:
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  static constexpr uint32_t Select(bool condition, uint32_t yes, uint32_t no) {
    return no ^ ((yes ^ no) & -static_cast<uint32_t>(condition));
  }
};

// The upper half of an f32.
struct BFloat16 {
  uint16_t bits;

  static constexpr BFloat16 FromFloat(float value) {
    const uint32_t word = std::bit_cast<uint32_t>(value);
    const bool is_nan = (word & 0x7FFFFFFF) > 0x7F800000;
    const uint32_t rounded = is_nan ? word | 0x00400000 : word + 0x7FFF + ((word >> 16) & 1);
    return {static_cast<uint16_t>(rounded >> 16)};
  }

  constexpr float ToFloat() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace weft
