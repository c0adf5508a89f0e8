#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "base/token.h"
#include "kernels/views.h"
#include "model/footprint.h"
#include "weft/internal/step.pb.h"
#include "worker/stage/sampler.h"

namespace weft {

// What a stage remembers of one sequence. All of it can be rebuilt from the sequence's tokens.
struct Slot {
  internal::SlotSetup setup;
  Sampler sampler;  // Only the last stage uses it.
  std::vector<int32_t> pages;
  std::vector<int32_t> trail;
  int64_t length = 0;
  int64_t drafted = 0;           // Of those tokens, which may yet be taken back.
  int64_t accepted = 0;          // Of the draft before its latest step.
  uint64_t sampled_in_step = 0;  // The latest step that samples for it.
  Token sampled = 0;             // Known to the first and last stages only.
};

// A stage's slots in one epoch, and the check on every plan that a stage runs.
class Slots {
 public:
  Slots(uint64_t epoch, const StepLimits& limits, int vocabulary)
      : epoch_(epoch), limits_(limits), vocabulary_(vocabulary), slots_(limits.slots) {}

  // Makes the plan's changes and says where its sequences' rows are. If this succeeds, every slot,
  // page, token and row in the plan is in range. If it fails, the epoch cannot go on.
  absl::StatusOr<std::vector<SequenceRows>> Apply(const internal::StepPlan& plan);

  // The same rows with the trail's pages, or nothing if the model has no trail.
  std::vector<SequenceRows> TrailOf(const internal::StepPlan& applied, Batch rows) const;

  // A slot that an applied plan names.
  Slot& operator[](uint32_t slot) { return *slots_[slot]; }

  absl::Status CheckToken(Token token) const;

 private:
  absl::StatusOr<SequenceRows> Apply(const internal::SequenceStep& sequence, int64_t first_row);
  absl::StatusOr<Slot> SetUp(const internal::SlotSetup& setup) const;
  absl::Status ApplyTrail(const internal::SequenceStep& sequence, Slot& slot) const;
  absl::Status CheckTokens(const internal::SequenceStep& sequence, const Slot& slot) const;
  absl::Status CheckOutputs(const internal::SequenceStep& sequence, int64_t rows) const;

  uint64_t epoch_;
  StepLimits limits_;
  int vocabulary_;
  uint64_t step_ = 0;
  std::vector<std::optional<Slot>> slots_;
};

// Whether the sequence samples one token, which a later step may name.
bool Samples(const internal::SequenceStep& sequence);

}  // namespace weft
