// Flash attention over paged keys and values, and the write that fills those pages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/attention/plan.h"
#include "kernels/cuda/device/types.h"
#include "kernels/cuda/runtime/stream.h"

namespace weft::cuda {

// A small step of one sequence, whose earlier positions must be stored first.
struct AttentionProbe {
  std::string kernels;  // The names of those that Attend launches for it.
  int first_position = 0;
  int rows = 0;
};

// Backend's attention operations, for the heads of one WorkspaceShape. They only queue work, and a
// failure is the stream's. The stream must outlive this.
class PagedAttention {
 public:
  PagedAttention(Stream& stream, Path path) : stream_(stream), path_(path) {}

  // It refuses a head size that has no kernel.
  absl::StatusOr<int64_t> ReserveWorkspace(const WorkspaceShape& shape);

  // Each plans and uploads a step for all its layers, so it may not be recorded in a graph. A trail
  // is replayable if its batch is.
  void SetBatch(Batch batch) { Plan(batch, false); }
  void SetTrail(Batch trail) { Plan(trail, true); }
  const attention::StepPlan& plan() const { return batch_.plan; }

  void RopeAndStore(const Rope& rope, Matrix queries, Matrix keys, ConstMatrix values,
                    const KvCache& cache);
  void Attend(ConstMatrix queries, const KvCache& cache, const AttentionScores& scores,
              Matrix output);

  // Steps that together reach every kernel for the reserved heads. They end before position
  // kProbePositions, and need a workspace of that many rows and the pages for them.
  static constexpr int kProbePositions = 576;
  std::vector<AttentionProbe> Probes() const;

 private:
  // The current step, in the batch's pages or in the trail's.
  struct Step {
    template <typename T>
    const T* At(int64_t offset) const {
      return reinterpret_cast<const T*>(uploaded + offset);
    }

    attention::StepPlan plan;
    attention::StepLayout layout;
    std::byte* uploaded = nullptr;
  };

  void Plan(Batch batch, bool trails);
  const Step& StepOf(const KvCache& cache) const;
  void MergeSplits(const Step& step, const attention::AttendArguments& attended);
  int AttendBlocks(const attention::StepPlan& plan, attention::Form form) const;
  int value_size() const { return shape_.latent_size > 0 ? shape_.latent_size : shape_.head_size; }

  Stream& stream_;
  const Path path_;

  WorkspaceShape shape_;
  attention::PlanLimits limits_;
  attention::ByForm<Kernel<attention::AttendArguments>> attend_;
  Buffer workspace_;  // The steps' uploads, and then the partial results.
  attention::Partials partials_ = {};

  Step batch_;
  Step trail_;
  std::vector<std::byte> upload_;
};

}  // namespace weft::cuda
