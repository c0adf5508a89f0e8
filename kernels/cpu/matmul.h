#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "base/thread_pool.h"
#include "kernels/backend.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/panel_matrix.h"
#include "kernels/cpu/pass_storage.h"

namespace weft::cpu {

// Loads weights as panels, and shares out the panels of Backend's products among the threads. No
// sum is ever divided between threads. The kernels and the pool must outlive it.
class Multiplier {
 public:
  Multiplier(const KernelTable& kernels, ThreadPool& pool, bool mul_mat_q)
      : kernels_(kernels), pool_(pool), mul_mat_q_(mul_mat_q) {}

  absl::StatusOr<int64_t> ReserveWorkspace(const WorkspaceShape& shape);
  absl::StatusOr<Weights> Load(const WeightShape& shape, WeightSource source);

  void Multiply(ConstMatrix input, std::span<const Product> products);
  void MultiplyGated(ConstMatrix input, const Weights& gate, const Weights& up,
                     Activation activation, Matrix output);

 private:
  PanelMatrix PanelsOf(const Weights& weights) const { return {kernels_, mul_mat_q_, weights}; }
  QuantizedPass Quantize(ConstMatrix pass);

  const KernelTable& kernels_;
  ThreadPool& pool_;
  const bool mul_mat_q_;
  PassStorage quantized_;
};

}  // namespace weft::cpu
