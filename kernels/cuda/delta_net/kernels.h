// The kernels of a gated DeltaNet layer, as the host launches them.
//
// A state is its memories, in the order in which threads hold them, and then its kept rows. A kept
// row is a token's inputs, in the order of DeltaNetInputs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/device/types.h"
#include "kernels/cuda/runtime/kernel.h"
#include "kernels/delta_net.h"

namespace weft::cuda::delta_net {

inline constexpr int kHeadSizes[] = {32, 128};
inline constexpr int kTaps = 4;

// What the host tells the kernels of a step. No kernel writes it.
struct alignas(16) Sequence {
  int32_t first_row;
  int32_t rows;
  int32_t state;
  int32_t copied_state;  // Or kNoPage.
  int32_t accepted;
  int32_t tentative;
  bool begins;  // Its state holds anything.
};

// Each grid is sequences by what is said below.
struct Arguments {
  const Sequence* sequences;
  DeltaNet layer;
  DeltaNetInputs inputs;
  float* output;
};

// Groups of threads, with one for each kCopiedBytes of a state.
inline constexpr int kCopiedBytes = 16;
Kernel<Arguments> CopyStatesKernel();

// Groups of threads, with kColumnLanes for each column of the values. A block may have half of the
// kernel's threads.
inline constexpr int kColumnLanes = 8;
Kernel<Arguments> AdvanceKernel(int head_size);

// Groups of threads, with one for each of a token's inputs. It follows Advance, whose blocks share
// the kept rows.
Kernel<Arguments> KeepInputsKernel();

}  // namespace weft::cuda::delta_net
