#pragma once

#include <cstdint>
#include <vector>

#include "base/token.h"
#include "weft/internal/step.pb.h"
#include "worker/experts/work.h"
#include "worker/parcel.h"
#include "worker/stage/activations.h"
#include "worker/stage/slots.h"

namespace weft {

// Tokens that the last stage samples in one step, and sends round to the first.
struct Feedback {
  uint64_t step = 0;
  std::vector<uint32_t> slots;
  std::vector<Token> tokens;

  Parcel AsParcel();
};

// Everything about one step that is open on a stage.
struct Step {
  // `rows` is what `slots` have just made of the plan. `memory` must outlive the step.
  Step(internal::StepPlan applied, Batch rows, const Slots& slots, const StepActivations& memory,
       int width);
  Step(const Step&) = delete;

  uint64_t number() const { return plan.step(); }
  // Those that the head will read.
  std::vector<int32_t> OutputRows() const;

  const internal::StepPlan plan;
  const StepActivations& activations;
  std::vector<SequenceRows> batch;
  std::vector<SequenceRows> trail;  // Empty unless the model has one.
  // Their page tables. A slot's own grows, and moves, when a later step opens.
  std::vector<std::vector<int32_t>> pages;
  uint64_t sampled_in_step = 0;  // The latest that any of its tokens comes from.
  Feedback feedback;

  size_t next_segment = 0;
  bool replaying = false;
  Matrix residual;
  ExpertWork experts;           // In the layer that it has reached.
  std::vector<int32_t> chosen;  // What `experts.chosen` views.
};

}  // namespace weft
