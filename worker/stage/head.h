#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "model/spec.h"
#include "weft/internal/step.pb.h"
#include "worker/stage/blocks.h"
#include "worker/stage/sampler.h"
#include "worker/stage/slots.h"

namespace weft {

// The end of the model: from residual rows to sampled and scored tokens.
class Head {
 public:
  Head(WeightLoader& loader, const HeadSpec& spec);

  // `residual` has a row for each of the plan's outputs. Sampled tokens are also left in `slots`.
  absl::StatusOr<internal::StepResult> Run(const BlockContext& context, ConstMatrix residual,
                                           const internal::StepPlan& plan, Slots& slots);

 private:
  absl::Status FetchLogits(const BlockContext& context, ConstMatrix residual, int64_t row);
  internal::OutputResult Choose(const internal::Output& output, Slot& slot);

  DeviceVector norm_;
  Weights output_;
  ActivationBuffer device_logits_;
  std::vector<float> logits_;
  std::vector<float> penalized_;
  std::vector<Sampler::Candidate> candidates_;
};

}  // namespace weft
