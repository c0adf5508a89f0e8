// The device memory that a stage's steps write, apart from the cache and what its experts keep for
// themselves. ScratchBytes counts it.
#pragma once

#include <cstdint>

#include "model/footprint.h"
#include "worker/activation_buffer.h"

namespace weft {

// Nothing in these outlasts a segment, so open steps share them.
struct SegmentActivations {
  SegmentActivations(WeightLoader& loader, const ActivationWidths& widths, int64_t rows)
      : mixer(loader, rows, widths.mixer),
        mixer_floats(rows * widths.mixer),
        inner(loader, rows, widths.inner),
        router_logits(loader, rows, widths.experts) {}

  ActivationBuffer mixer;
  int64_t mixer_floats;
  ActivationBuffer inner;
  ActivationBuffer router_logits;
};

// Each open step has its own.
struct StepActivations {
  StepActivations(WeightLoader& loader, const ActivationWidths& widths, int64_t rows)
      : residual(loader, rows, widths.residual),
        normed(loader, rows, widths.residual),
        outputs(loader, rows, widths.residual),
        angles(loader, rows, widths.angles),
        chosen_experts(loader, rows, widths.used_experts),
        expert_weights(loader, rows, widths.used_experts),
        expert_outputs(loader, rows * widths.used_experts, widths.residual),
        shared_outputs(loader, SharedRows(widths, rows), widths.residual),
        shared_gates(loader, SharedRows(widths, rows), 1) {}

  ActivationBuffer residual;
  ActivationBuffer normed;
  ActivationBuffer outputs;  // The rows of the residual that the head will read.
  ActivationBuffer angles;
  BasicActivationBuffer<int32_t> chosen_experts;
  ActivationBuffer expert_weights;
  ActivationBuffer expert_outputs;
  ActivationBuffer shared_outputs;
  ActivationBuffer shared_gates;

 private:
  static int64_t SharedRows(const ActivationWidths& widths, int64_t rows) {
    return widths.experts > 0 && widths.inner > 0 ? rows : 0;
  }
};

}  // namespace weft
