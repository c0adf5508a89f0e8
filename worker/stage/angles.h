#pragma once

#include <cstdint>
#include <vector>

#include "kernels/backend.h"
#include "model/spec.h"
#include "worker/weights/weight_loader.h"

namespace weft {

// A step's RoPE angles: a table for the model's RoPE, and a second if windows have their own.
class StepAngles {
 public:
  StepAngles(WeightLoader& loader, const ModelSpec& spec, int step_tokens);

  // `tables` is in the back end's memory, with ActivationWidths::angles for each token of a step.
  void Upload(Backend& backend, Batch batch, float* tables);
  Rope Of(const float* tables, int64_t rows, bool for_windows) const;

 private:
  RopePairing pairing_;
  int64_t columns_;
  std::vector<RopeAngles> ropes_;
  std::vector<float> staged_;  // One table.
};

}  // namespace weft
