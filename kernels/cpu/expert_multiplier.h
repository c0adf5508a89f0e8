#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "base/thread_pool.h"
#include "kernels/backend.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/panel_matrix.h"
#include "kernels/cpu/pass_storage.h"

namespace weft::cpu {

// Backend::RunExperts. It sorts the choices by expert and cuts each expert's into passes.
// Consecutive passes form a wave, whose panels the threads share whichever experts they belong to.
// HeadMatMul goes the same way, with heads for experts. The kernels and the pool must outlive it.
class ExpertMultiplier {
 public:
  // Enough to keep many threads busy between barriers, and few enough to stay in the cache.
  static constexpr int64_t kWaveRows = 4 * kPassTokens;

  ExpertMultiplier(const KernelTable& kernels, ThreadPool& pool, bool mul_mat_q)
      : kernels_(kernels), pool_(pool), mul_mat_q_(mul_mat_q) {}

  absl::StatusOr<int64_t> ReserveWorkspace(const WorkspaceShape& shape);

  void Run(ConstMatrix input, const Routes& routes, const ExpertWeights& experts, Matrix inner,
           Matrix outputs);
  void MultiplyHeads(ConstMatrix input, const Weights& stack, Matrix output);

 private:
  // Some of the choices of one expert.
  struct Pass {
    int matrix;
    int index;      // In the wave.
    int first_row;  // Likewise.
    int rows;
    const int32_t* choices;
  };

  void SortChoices(const Routes& routes, const ExpertWeights& experts);
  void QuantizeTokens(ConstMatrix input, const Routes& routes, const ExpertWeights& experts);

  // Adds the passes of a matrix's choices, and calls `run_wave` whenever the wave is full.
  template <typename RunWave>
  void AddPasses(int matrix, int64_t first_choice, int64_t choices, RunWave run_wave);

  // The two halves of a wave. Between them, `inner` has a row for each of the wave's.
  void MultiplyGated(ConstMatrix input, int used, const ExpertWeights& experts, Matrix inner);
  void MultiplyDown(ConstMatrix inner, const Weights& weights, const float* biases, Matrix outputs);

  int WaveRows() const { return wave_.empty() ? 0 : wave_.back().first_row + wave_.back().rows; }
  Matrix Gathered(int64_t columns) const {
    return {reinterpret_cast<float*>(gathered_wave_.get()), WaveRows(), columns};
  }
  QuantizedPass Quantized(const Pass& pass, int64_t columns) const {
    return quantized_wave_.Pass(pass.index, pass.first_row, pass.rows, columns);
  }
  template <typename Body>
  void ForEachRow(int64_t row_cost, Body body);
  template <typename Body>
  void ForEachPanel(int64_t panels, int64_t columns, Body body);

  const KernelTable& kernels_;
  ThreadPool& pool_;
  const bool mul_mat_q_;
  WorkspaceShape limits_;

  std::vector<int32_t> sorted_choices_;
  std::vector<int32_t> ends_;  // Of each expert's choices among the sorted ones.
  std::vector<Pass> wave_;
  PassStorage quantized_tokens_;  // A pass of one for each token, if it has several choices.
  PassStorage quantized_wave_;
  Buffer gathered_wave_;  // The wave's inputs in f32, for kernels that read no blocks.
};

}  // namespace weft::cpu
