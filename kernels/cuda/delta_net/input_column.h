// One of the inputs of a sequence's tokens, wherever each token has it.
#pragma once

#include <cstdint>

#include "kernels/cuda/delta_net/kernels.h"
#include "kernels/cuda/device/primitives.h"

namespace weft::cuda::delta_net {

inline constexpr int kEarlierTaps = kTaps - 1;
// Tokens are read in runs of up to this many, with those that the first one's taps need.
inline constexpr int kRunTokens = kMostTentativeRows;
using Run = float[kEarlierTaps + kRunTokens];

WEFT_DEVICE float* StateAt(const DeltaNet& layer, int32_t state) {
  return reinterpret_cast<float*>(layer.states + state * layer.shape.state_bytes());
}

// Tokens are counted from the first accepted one. Those and the ones before 0 are in the state's
// kept rows, and the rest in the step's.
class InputColumn {
 public:
  WEFT_DEVICE InputColumn(const Arguments& a, const Sequence& sequence, int column)
      : sequence_(sequence),
        kept_(StateAt(a.layer, sequence.state) + a.layer.shape.memory_floats() + column),
        kept_stride_(static_cast<int>(a.layer.shape.inputs())) {
    const auto search = [&](const ConstMatrix& input) {
      if (column >= 0) {
        stride_ = static_cast<int>(input.columns);
        own_ = input.data + int64_t{sequence.first_row} * stride_ + column;
      }
      column -= static_cast<int>(input.columns);
    };
    search(a.inputs.queries);
    search(a.inputs.keys);
    search(a.inputs.values);
    search(a.inputs.strengths);
    search(a.inputs.intervals);
  }

  WEFT_DEVICE float* Kept(int row) const { return kept_ + row * kept_stride_; }

  WEFT_DEVICE const float* Of(int token) const {
    const int row = token - sequence_.accepted;
    return row < 0 ? Kept(kEarlierTaps + token) : own_ + int64_t{row} * stride_;
  }

  // All the loads are in flight together.
  WEFT_DEVICE void Load(int first, int count, Run& run) const {
    WEFT_UNROLL
    for (int i = -kEarlierTaps; i < kRunTokens; ++i) {
      if (i >= count) break;
      run[kEarlierTaps + i] = first + i < 0 && sequence_.begins ? 0 : *Of(first + i);
    }
  }

 private:
  const Sequence& sequence_;
  float* const kept_;
  const int kept_stride_;
  const float* own_ = nullptr;
  int stride_ = 0;
};

}  // namespace weft::cuda::delta_net
