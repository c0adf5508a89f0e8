// What happens to states before and after they are advanced.

#include "kernels/cuda/delta_net/input_column.h"

namespace weft::cuda::delta_net {
namespace {

constexpr int kStateThreads = 256;

WEFT_KERNEL(kStateThreads) CopyStates(Arguments a) {
  using Packet = Words<kCopiedBytes / 4>;
  LetNextKernelStart();
  const Sequence sequence = a.sequences[BlockIndex().x];
  WaitForPreviousKernel();
  const int packet = BlockIndex().y * kStateThreads + ThreadIndex();
  if (sequence.copied_state == kNoPage || packet >= a.layer.shape.state_bytes() / kCopiedBytes)
    return;
  reinterpret_cast<Packet*>(StateAt(a.layer, sequence.state))[packet] =
      reinterpret_cast<const Packet*>(StateAt(a.layer, sequence.copied_state))[packet];
}

// Those of the tentative tokens, and of the committed ones that the next token's taps need.
WEFT_KERNEL(kStateThreads) KeepInputs(Arguments a) {
  LetNextKernelStart();
  const Sequence sequence = a.sequences[BlockIndex().x];
  WaitForPreviousKernel();
  const int index = BlockIndex().y * kStateThreads + ThreadIndex();
  if (index >= a.layer.shape.inputs()) return;
  const InputColumn column(a, sequence, index);
  Run run = {};
  column.Load(sequence.accepted + sequence.rows - sequence.tentative, sequence.tentative, run);
  WEFT_UNROLL
  for (int i = 0; i < kEarlierTaps + kRunTokens; ++i) {
    if (i >= kEarlierTaps + sequence.tentative) break;
    *column.Kept(i) = run[i];
  }
}

}  // namespace

Kernel<Arguments> CopyStatesKernel() { return {"CopyStates", CopyStates, kStateThreads}; }
Kernel<Arguments> KeepInputsKernel() { return {"KeepInputs", KeepInputs, kStateThreads}; }

}  // namespace weft::cuda::delta_net
