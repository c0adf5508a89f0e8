// What the 32-value formats share: the choice of integer levels, and where their bits go.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace weft::quant {

using Levels = std::array<uint8_t, 32>;

// value = scale * level + minimum, or scale * (level - middle level) in a symmetric format.
struct Fit {
  float scale = 0;
  float minimum = 0;
  Levels levels;
};

inline float InverseOrZero(float scale) { return scale == 0 ? 0 : 1 / scale; }

// Truncates. The order of the comparisons turns NaN into 0.
inline uint8_t ToLevel(float value, float highest) {
  return static_cast<uint8_t>(std::min(highest, std::max(0.0F, value)));
}

// The first value of the largest magnitude gets level 0, the one without a mirror image.
inline Fit FitSymmetric(const float* values, int bits) {
  const auto middle = static_cast<float>(1 << (bits - 1));
  float extreme = values[0];
  for (int i = 1; i < 32; ++i) {
    extreme = std::abs(values[i]) > std::abs(extreme) ? values[i] : extreme;
  }
  Fit fit = {.scale = extreme / -middle};
  const float inverse = InverseOrZero(fit.scale);
  for (int i = 0; i < 32; ++i) {
    fit.levels[i] = ToLevel(values[i] * inverse + (middle + 0.5F), 2 * middle - 1);
  }
  return fit;
}

// The levels span the values' range.
inline Fit FitRange(const float* values, int bits) {
  const auto highest = static_cast<float>((1 << bits) - 1);
  float minimum = values[0];
  float maximum = values[0];
  for (int i = 1; i < 32; ++i) {
    minimum = std::min(minimum, values[i]);
    maximum = std::max(maximum, values[i]);
  }
  Fit fit = {.scale = (maximum - minimum) / highest, .minimum = minimum};
  const float inverse = InverseOrZero(fit.scale);
  for (int i = 0; i < 32; ++i) {
    fit.levels[i] = ToLevel((values[i] - minimum) * inverse + 0.5F, highest);
  }
  return fit;
}

// The low four bits of 32 levels. Byte i holds level i below level i + 16.
struct Nibbles {
  uint8_t bytes[16];

  static Nibbles Of(const Levels& levels) {
    Nibbles nibbles;
    for (int i = 0; i < 16; ++i) nibbles.bytes[i] = (levels[i] & 15) | (levels[i + 16] << 4);
    return nibbles;
  }

  Levels Unpack() const {
    Levels levels;
    for (int i = 0; i < 16; ++i) {
      levels[i] = bytes[i] & 15;
      levels[i + 16] = bytes[i] >> 4;
    }
    return levels;
  }
};

// In a format with a codebook, the level of each 4-bit code.
using LevelTable = std::array<int8_t, 16>;

inline void DecodeCodes(const Nibbles& nibbles, const LevelTable& levels, float step,
                        float* values) {
  const Levels codes = nibbles.Unpack();
  for (int i = 0; i < 32; ++i) values[i] = step * static_cast<float>(levels[codes[i]]);
}

// The fifth bits of 32 levels, from the lowest bit of the first byte on.
struct FifthBits {
  uint8_t bytes[4];

  static FifthBits Of(const Levels& levels) {
    FifthBits bits = {};
    for (int i = 0; i < 32; ++i) bits.bytes[i / 8] |= (levels[i] >> 4) << (i % 8);
    return bits;
  }

  Levels Above(Levels levels) const {
    for (int i = 0; i < 32; ++i) levels[i] |= ((bytes[i / 8] >> (i % 8)) & 1) << 4;
    return levels;
  }
};

}  // namespace weft::quant
