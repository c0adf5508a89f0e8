// Activations, messages and all else that is neither weights nor cache.
#include <algorithm>

#include "base/units.h"
#include "model/footprint.h"
#include "model/footprint/weights.h"
#include "model/tensor_list.h"

namespace weft {
namespace {

// Code, libraries, thread stacks and the model's header.
constexpr int64_t kProgramBytes = 32 * kMiB;

// What NCCL may allocate for an expert worker's two communicators. It is an estimate.
constexpr int64_t kNcclBytesPerPeer = 128 * kMiB;

// The rows of logits that a CPU's sampler works on.
constexpr int64_t kSamplerRows = 4;

// The outputs of its core's products, and then its result or else its joined queries and key.
int64_t MixerFloats(const MixerSpec& mixer, const TensorList& tensors) {
  const auto padded = [](int64_t columns) { return RoundUp(columns, kMixerColumnPadding); };
  int64_t floats = 0;
  for (const TensorSpec* matrix : tensors.matrices) {
    if (matrix != &mixer.output.weight) floats += padded(matrix->matrices * matrix->rows);
  }
  const HeadsSpec* heads = mixer.heads();
  if (heads == nullptr || heads->latent_size == 0) {
    return floats + padded(mixer.output.weight.columns);
  }
  return floats + padded(int64_t{heads->count} * heads->size) + padded(heads->size);
}

// The rest are in floats for each token of a step.

int64_t ExpertOutputFloats(const ActivationWidths& widths) {
  return widths.used_experts * widths.residual;
}

// Running experts for an owner elsewhere: the rows, their routes, the inner rows, and the outputs
// both by choice and packed.
int64_t ServingFloats(const ActivationWidths& widths) {
  return widths.residual + widths.used_experts * (2 + widths.expert_inner) +
         2 * ExpertOutputFloats(widths);
}

// What the links to `peers` hold of requests and replies. NCCL has room for each link's largest.
// gRPC queues each open step's, and copies one more at each end.
int64_t ExchangeFloats(const ActivationWidths& widths, const StepLimits& limits, bool gpu,
                       int peers) {
  if (gpu) return peers * (widths.residual + ExpertOutputFloats(widths));
  const int64_t requests = std::min<int64_t>(peers, widths.used_experts) * widths.residual;
  return (limits.open_steps + 2) * (requests + ExpertOutputFloats(widths));
}

int64_t OwnerFloats(const ActivationWidths& widths, const StepLimits& limits, bool gpu,
                    int expert_workers) {
  // The mixer's, the router's logits and the inner rows.
  int64_t once =
      widths.mixer + widths.experts + widths.inner + widths.used_experts * widths.expert_inner;
  // The residual, its normed copy and its output rows.
  int64_t each_step = 3 * widths.residual + widths.angles;
  if (widths.experts > 0) {
    // The routes and the outputs, and the shared expert's output and gate.
    each_step += 2 * widths.used_experts + ExpertOutputFloats(widths) + widths.residual + 1;
  }
  if (expert_workers > 0) {
    each_step *= limits.open_steps;
    once += ExpertOutputFloats(widths) + ExchangeFloats(widths, limits, gpu, expert_workers);
  }
  // The transport's copies of a residual, coming and going, and those that are queued.
  return once + each_step + (3 + limits.steps_in_flight) * widths.residual;
}

}  // namespace

int64_t ActivationWidths::WidestInput() const {
  return std::max({residual, mixer_input, inner, expert_inner});
}

int64_t ActivationWidths::WidestExpertInput() const { return std::max(residual, expert_inner); }

ActivationWidths MeasureActivations(const ModelSpec& spec) {
  ActivationWidths widths = {.residual = spec.width,
                             .angles = int64_t{2} * spec.rope.pairs * (spec.window_rope ? 2 : 1)};
  if (const HeadsSpec* heads = spec.heads()) {
    widths.queries = int64_t{heads->count} * heads->size;
    if (heads->latent_size > 0) widths.latent_heads = heads->count;
  }
  for (const LayerSpec& layer : spec.layers) {
    const TensorList mixer(layer.mixer);
    widths.mixer = std::max(widths.mixer, MixerFloats(layer.mixer, mixer));
    for (const TensorSpec* matrix : mixer.matrices) {
      widths.mixer_input = std::max(widths.mixer_input, matrix->columns);
    }
    if (const auto& dense = layer.feed_forward.dense) {
      widths.inner = std::max(widths.inner, dense->up.rows);
    }
    if (const auto& experts = layer.feed_forward.experts) {
      widths.experts = experts->count;
      widths.used_experts = experts->used;
      widths.expert_inner = std::max(widths.expert_inner, experts->stacks.up.rows);
    }
  }
  return widths;
}

int64_t ScratchBytes(const ModelSpec& spec, const StepLimits& limits, Processor processor,
                     Duties duties) {
  const ActivationWidths widths = MeasureActivations(spec);
  int64_t floats = duties.owns_layers
                       ? OwnerFloats(widths, limits, processor.gpu, duties.expert_workers)
                       : ServingFloats(widths) + ExchangeFloats(widths, limits, processor.gpu, 1);
  if (processor.gpu) floats += ExpertOutputFloats(widths);  // Those that come from its host's CPU.
  const int64_t logits = duties.has_head ? spec.vocabulary : 0;
  const int64_t counters = spec.layer_count() * widths.experts;
  const int64_t bytes =
      (limits.step_tokens * floats + kLogitRows * logits + counters) * kFloatBytes +
      WorkspaceBytes(spec, limits.step_tokens, processor, duties.owns_layers);
  if (processor.gpu) {
    int64_t biases = 0;  // Those of the experts in host memory stay on the device.
    for (const LayerSpec& layer : spec.layers) biases += widths.experts * ExpertBiasBytes(layer);
    return bytes + biases + duties.expert_workers * kNcclBytesPerPeer;
  }

  // Returned rows are queued and copied as residuals are.
  const int64_t logit_rows =
      kSamplerRows + (1 + limits.steps_in_flight) * MostReturnedLogitRows(spec.vocabulary);
  return bytes + (limits.step_tokens * widths.angles + logit_rows * logits) * kFloatBytes +
         kProgramBytes;
}

int64_t HostScratchBytes(const ModelSpec& spec, const StepLimits& limits, int threads) {
  const ActivationWidths widths = MeasureActivations(spec);
  return limits.step_tokens * ServingFloats(widths) * kFloatBytes +
         WorkspaceBytes(spec, limits.step_tokens, {.threads = threads}, /*owns_layers=*/false);
}

}  // namespace weft
