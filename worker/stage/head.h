#pragma once

#include "absl/status/statusor.h"
#include "model/spec.h"
#include "weft/internal/step.pb.h"
#include "worker/stage/blocks.h"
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
  DeviceVector norm_;
  Weights output_;
  float soft_cap_;
  float scale_;  // Of the product.
  ActivationBuffer logits_;
};

}  // namespace weft
