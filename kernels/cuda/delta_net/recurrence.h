// Backend's RunDeltaNet. docs/cuda-delta-net.md explains the design.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/delta_net/kernels.h"
#include "kernels/cuda/runtime/stream.h"

namespace weft::cuda {

// It only queues work, and a failure is the stream's. The stream must outlive this.
class Recurrence {
 public:
  Recurrence(Stream& stream, Path path) : stream_(stream), path_(path) {}

  // It refuses a shape that has no kernel.
  absl::StatusOr<int64_t> ReserveWorkspace(const WorkspaceShape& shape);

  // Uploads a step for all layers, so it may not be recorded in a graph.
  void SetTrail(Batch trail);
  // Its launches depend only on the number of sequences, and on whether any copies a state.
  void Run(const DeltaNet& layer, const DeltaNetInputs& inputs, Matrix output);

 private:
  Stream& stream_;
  const Path path_;
  int64_t most_sequences_ = 0;
  Buffer uploaded_;

  // Of the current step.
  std::vector<delta_net::Sequence> sequences_;
  bool copies_ = false;
};

}  // namespace weft::cuda
