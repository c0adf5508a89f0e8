// Kernels that work on each row of a matrix alone, with a block for each unless they say otherwise.
#pragma once

#include <cstdint>

#include "kernels/cuda/runtime/kernel.h"
#include "kernels/views.h"

namespace weft::cuda {

struct NormArguments {
  const float* input;
  const float* weight;
  float* output;
  int columns;
  float epsilon;
};
Kernel<NormArguments> RmsNormKernel();

struct MoveArguments {
  const float* input;
  const int32_t* rows;
  float* output;
  int columns;
  bool scatters;  // `rows` are the output's, not the input's.
};
Kernel<MoveArguments> MoveRowsKernel();

struct JoinArguments {
  const float* left;
  const float* right;
  float* output;
  int left_columns;
  int right_columns;
};
Kernel<JoinArguments> JoinRowsKernel();

// A block for each kAppliedElements, whatever their rows.
inline constexpr int kAppliedElements = 512;
struct ApplyArguments {
  Elementwise operation;
  const float* operand;
  float scale;
  float* target;
  int64_t count;
};
Kernel<ApplyArguments> ApplyKernel();

// Writes whether the code that this GPU runs has the Hopper path, which the build decides.
Kernel<bool*> HopperProbeKernel();

}  // namespace weft::cuda
