#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/choice.h"
#include "kernels/cuda/device/types.h"
#include "kernels/cuda/runtime/stream.h"

namespace weft::cuda {

// Backend::Choose on a GPU. It must not outlive its stream, nor run while a graph is recorded.
class Chooser {
 public:
  Chooser(Stream& stream, Path path) : stream_(stream), path_(path) {}

  // It takes a block of logits, and at most 3 MiB more.
  absl::StatusOr<int64_t> ReserveWorkspace(const WorkspaceShape& shape);

  absl::StatusOr<std::vector<ChoiceResult>> Choose(ConstMatrix logits,
                                                   std::span<const ChoiceRequest> requests);

 private:
  // Those rows that their draws change.
  void WritePenalized(ConstMatrix logits, std::span<const ChoiceRequest> requests);
  void ApplyPenalties(ConstMatrix logits, std::span<const ChoiceRequest> requests);
  void ApplyMask(std::span<const uint8_t> allowed, Matrix row);

  Stream& stream_;
  const Path path_;
  int64_t most_rows_ = 0;
  int most_vocabulary_ = 0;
  int64_t penalty_capacity_ = 0;
  Buffer penalized_;  // Laid out as the logits are.
  Buffer penalties_;
  Buffer mask_;
  Buffer scratch_;
  Buffer outcomes_;
};

}  // namespace weft::cuda
