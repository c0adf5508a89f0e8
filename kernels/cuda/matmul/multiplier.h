// The matrix products of the CUDA back end. docs/cuda-matmul.md explains the design.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/device/types.h"
#include "kernels/cuda/runtime/stream.h"

namespace weft::cuda {

// A small product, for a self-test.
struct Trial {
  WeightShape weights;
  int64_t tokens = 0;
};

// The operations mean what Backend's do. They queue work on the stream, which reports any failure,
// and unless `mul_mat_q` is off they may be captured. Biases and norm weights are read early, so no
// kernel may write them. It belongs to the stream's thread.
class Multiplier {
 public:
  // `threads` repack weights while they load.
  Multiplier(Stream& stream, Path path, bool mul_mat_q, int threads);
  ~Multiplier();

  absl::StatusOr<int64_t> ReserveWorkspace(const WorkspaceShape& shape);
  // The layout is the same on both paths, with or without mul_mat_q.
  absl::StatusOr<Weights> Load(const WeightShape& shape, WeightSource source);

  void Multiply(const ProductInput& input, std::span<const Product> products);
  void MultiplyGated(const ProductInput& input, const Weights& gate, const Weights& up,
                     Activation activation, Matrix output);

  // These always use mul_mat_q.
  void MultiplyHeads(ConstMatrix input, const Weights& stack, Matrix output);
  void RunExperts(ConstMatrix input, const Routes& routes, const ExpertWeights& experts,
                  Matrix inner, Matrix outputs);

  // Products that together reach every kernel that Multiply has for the type.
  static std::vector<Trial> Trials(TensorType type);
  // Such as "Q4_K tiles of 64 tokens".
  std::string KernelName(const WeightShape& weights, int64_t tokens) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::cuda
