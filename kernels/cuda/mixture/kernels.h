#pragma once

#include <cstdint>

#include "kernels/cuda/runtime/kernel.h"
#include "kernels/experts.h"

namespace weft::cuda {

// A block for each token.
struct RouteArguments {
  const float* logits;
  int32_t* chosen;
  float* weights;
  uint32_t* counts;
  int experts;
  RoutingRule rule;
};
Kernel<RouteArguments> RouteKernel(int experts);

// The grid is tokens by blocks of columns, with a thread for each.
struct MixArguments {
  const float* weights;
  const float* outputs;
  const float* shared;
  const float* shared_gates;
  float* residual;
  int columns;
  int used;
  float scale;
};
Kernel<MixArguments> MixKernel();

}  // namespace weft::cuda
