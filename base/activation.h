#pragma once

namespace weft {

// How a gated unit joins its two products, g and u.
enum class Activation {
  kSilu,  // g * sigmoid(g) * u.
  kGelu,  // g * sigmoid(kGeluLinear * g + kGeluCubic * g^3) * u, which is GELU's tanh form.
  // g * sigmoid(kClampedSlope * g) * (u + 1), after capping g and |u| at kClampedLimit.
  kClampedSilu,
};

inline constexpr float kGeluLinear = 1.5957691F;
inline constexpr float kGeluCubic = kGeluLinear * 0.044715F;
inline constexpr float kClampedSlope = 1.702F;
inline constexpr float kClampedLimit = 7;

}  // namespace weft
