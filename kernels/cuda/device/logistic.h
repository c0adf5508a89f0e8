#pragma once

#include "kernels/cuda/device/primitives.h"

namespace weft::cuda {

inline constexpr float kLog2OfE = 1.44269504F;

// The sigmoid, by the card's approximations. routing_math.h has the one that a CPU agrees with.
WEFT_DEVICE float Logistic(float x) { return Reciprocal(1 + Exp2(-kLog2OfE * x)); }

}  // namespace weft::cuda
