#include "kernels/cuda/device/logistic.h"
#include "kernels/cuda/device/reduce.h"
#include "kernels/cuda/rows_kernels.h"

namespace weft::cuda {
namespace {

constexpr int kRowWarps = 4;
constexpr int kRowThreads = kRowWarps * kWarpLanes;

WEFT_KERNEL(kRowThreads) RmsNorm(NormArguments a) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  const int64_t first = int64_t{BlockIndex().x} * a.columns;
  float squares = 0;
  for (int i = ThreadIndex(); i < a.columns; i += kRowThreads) {
    squares = fmaf(a.input[first + i], a.input[first + i], squares);
  }
  squares = ReduceBlock(squares, Sum(), Shared<float[kRowWarps]>());
  // An infinite sum would make the row's other elements 0. The last term makes them NaN.
  const float factor = 1 / sqrtf(squares / a.columns + a.epsilon) + squares * 0;
  for (int i = ThreadIndex(); i < a.columns; i += kRowThreads) {
    a.output[first + i] = a.input[first + i] * factor * a.weight[i];
  }
}

WEFT_KERNEL(kRowThreads) MoveRows(MoveArguments a) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  const int64_t own = BlockIndex().x;
  const int64_t named = a.rows[own];
  const float* input = a.input + (a.scatters ? own : named) * a.columns;
  float* output = a.output + (a.scatters ? named : own) * a.columns;
  for (int i = ThreadIndex(); i < a.columns; i += kRowThreads) output[i] = input[i];
}

WEFT_KERNEL(kRowThreads) JoinRows(JoinArguments a) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  const int64_t row = BlockIndex().x;
  const int columns = a.left_columns + a.right_columns;
  for (int i = ThreadIndex(); i < columns; i += kRowThreads) {
    a.output[row * columns + i] = i < a.left_columns
                                      ? a.left[row * a.left_columns + i]
                                      : a.right[row * a.right_columns + i - a.left_columns];
  }
}

// x * 0 keeps an infinity from saturating.
WEFT_DEVICE float Applied(Elementwise operation, float x, float scale, float target) {
  if (operation == Elementwise::kAdd) return target + scale * x;
  if (operation == Elementwise::kTanh) return scale * fmaf(2, Logistic(x + x), -1) + x * 0;
  if (operation == Elementwise::kSiluGate) return target * (x * Logistic(x));
  return target * Logistic(x) + x * 0;
}

// The operand may be the target, so a thread's loads all come before its stores.
WEFT_KERNEL(kRowThreads) Apply(ApplyArguments a) {
  constexpr int kEach = kAppliedElements / kRowThreads;
  LetNextKernelStart();
  WaitForPreviousKernel();
  const int64_t first = int64_t{BlockIndex().x} * kAppliedElements + ThreadIndex();
  float operands[kEach] = {};
  float targets[kEach] = {};
  WEFT_UNROLL
  for (int i = 0; i < kEach; ++i) {
    const int64_t element = first + i * kRowThreads;
    if (element >= a.count) break;
    operands[i] = a.operand[element];
    targets[i] = a.target[element];
  }
  WEFT_UNROLL
  for (int i = 0; i < kEach; ++i) {
    const int64_t element = first + i * kRowThreads;
    if (element >= a.count) break;
    a.target[element] = Applied(a.operation, operands[i], a.scale, targets[i]);
  }
}

WEFT_KERNEL(kWarpLanes) ProbeHopper(bool* answer) {
  WaitForPreviousKernel();
  if (ThreadIndex() == 0) *answer = kHopperCode;
}

}  // namespace

Kernel<NormArguments> RmsNormKernel() {
  return {"RmsNorm", RmsNorm, kRowThreads, kRowWarps * sizeof(float)};
}
Kernel<MoveArguments> MoveRowsKernel() { return {"MoveRows", MoveRows, kRowThreads}; }
Kernel<JoinArguments> JoinRowsKernel() { return {"JoinRows", JoinRows, kRowThreads}; }
Kernel<ApplyArguments> ApplyKernel() { return {"Apply", Apply, kRowThreads}; }
Kernel<bool*> HopperProbeKernel() { return {"ProbeHopper", ProbeHopper, kWarpLanes}; }

}  // namespace weft::cuda
