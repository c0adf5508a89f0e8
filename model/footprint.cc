#include "model/footprint.h"

#include <algorithm>

#include "base/token.h"
#include "base/units.h"

namespace weft {
namespace {

constexpr int64_t kFloatBytes = 4;

// Code, libraries, thread stacks and the model's header.
constexpr int64_t kProgramBytes = 32 * kMiB;

// What NCCL may allocate for an expert worker's two communicators. It is an estimate.
constexpr int64_t kNcclBytesPerPeer = 128 * kMiB;

int64_t MatrixBytes(const TensorSpec& matrix) {
  return LoadedMatrixBytes(matrix.type, matrix.rows, matrix.columns);
}

// Vectors are held as f32, whatever their type in the file.
int64_t VectorBytes(const std::optional<TensorSpec>& vector) {
  return vector ? vector->columns * kFloatBytes : 0;
}

int64_t LinearBytes(const LinearSpec& linear) {
  return MatrixBytes(linear.weight) + VectorBytes(linear.bias);
}

int64_t GatedBytes(const GatedSpec& gated) {
  return MatrixBytes(gated.gate) + MatrixBytes(gated.up) + LinearBytes(gated.down);
}

int64_t RouterBytes(const ExpertsSpec& experts) {
  return MatrixBytes(experts.router) +
         (experts.shared_gate ? MatrixBytes(*experts.shared_gate) : 0);
}

// The step's tokens prepared once, and a batch of the rows between an expert's products.
int64_t CpuExpertWorkspaceBytes(const ActivationWidths& widths, int64_t step_tokens) {
  const int64_t choices = step_tokens * widths.used_experts;
  return 9 * (step_tokens + std::min<int64_t>(choices, 512)) * widths.WidestInput() + 4 * choices +
         16 * kKiB;
}

// An f16 row for each choice, in groups that are padded, and the way in for experts on the host.
int64_t GpuExpertWorkspaceBytes(const ActivationWidths& widths, int64_t step_tokens) {
  const int64_t choices = step_tokens * widths.used_experts;
  if (choices == 0) return 0;
  const int64_t chosen = std::min(widths.experts, choices);
  const int64_t rows = choices + std::clamp(4 * choices, 8 * chosen, 128 * chosen);
  return rows * (2 * RoundUp(widths.WidestExpertInput(), kMatrixColumnPadding) + 16) + 8 * choices +
         32 * kMiB;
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
  // Queries and the attention's output; keys and values; the router's logits; the inner rows.
  int64_t once = 2 * (widths.queries + widths.keys) + widths.experts + widths.inner +
                 widths.used_experts * widths.expert_inner;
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

int64_t MostTableEntries(const StepLimits& limits) {
  return std::max<int64_t>(limits.pages,
                           std::min<int64_t>(int64_t{limits.pages} * limits.slots, 1 << 18));
}

int64_t MostReturnedLogitRows(int vocabulary) {
  return std::max<int64_t>(2 * kMiB / (vocabulary * kFloatBytes), 1);
}

int64_t ActivationWidths::WidestInput() const {
  return std::max({residual, queries, inner, expert_inner});
}

int64_t ActivationWidths::WidestExpertInput() const { return std::max(residual, expert_inner); }

ActivationWidths MeasureActivations(const ModelSpec& spec) {
  ActivationWidths widths = {.residual = spec.width, .angles = int64_t{2} * spec.rope.pairs};
  for (const LayerSpec& layer : spec.layers) {
    widths.queries = std::max(widths.queries, layer.mixer.query.weight.rows);
    widths.keys = std::max(widths.keys, layer.mixer.key.weight.rows);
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

int64_t ExpertBytes(const LayerSpec& layer) {
  return layer.feed_forward.experts ? GatedBytes(layer.feed_forward.experts->stacks) : 0;
}

int64_t FeedForwardBytes(const ModelSpec& spec) {
  int64_t bytes = 0;
  const auto add = [&](const GatedSpec& gated) {
    for (const TensorSpec* tensor : {&gated.gate, &gated.up, &gated.down.weight}) {
      bytes += tensor->matrices * tensor->matrix_bytes();
    }
  };
  for (const LayerSpec& layer : spec.layers) {
    if (layer.feed_forward.dense) add(*layer.feed_forward.dense);
    if (layer.feed_forward.experts) add(layer.feed_forward.experts->stacks);
  }
  return bytes;
}

int64_t WeightBytes(const LayerSpec& layer) {
  const AttentionSpec& mixer = layer.mixer;
  const FeedForwardSpec& feed_forward = layer.feed_forward;
  return VectorBytes(mixer.norm) + VectorBytes(mixer.query_norm) + VectorBytes(mixer.key_norm) +
         LinearBytes(mixer.query) + LinearBytes(mixer.key) + LinearBytes(mixer.value) +
         LinearBytes(mixer.output) + VectorBytes(feed_forward.norm) +
         (feed_forward.dense ? GatedBytes(*feed_forward.dense) : 0) +
         (feed_forward.experts ? RouterBytes(*feed_forward.experts) : 0);
}

int64_t WeightBytes(const HeadSpec& head) {
  return VectorBytes(head.norm) + MatrixBytes(head.output);
}

int64_t WeightBytes(const ModelSpec& spec, LayerRange layers) {
  int64_t bytes = layers.end() == spec.layer_count() ? WeightBytes(spec.head) : 0;
  for (int i = layers.first; i < layers.end(); ++i) bytes += WeightBytes(spec.layers[i]);
  return bytes;
}

int64_t PageBytes(const LayerSpec& layer) {
  const AttentionSpec& mixer = layer.mixer;
  return int64_t{2} * mixer.kv_heads * kPageTokens * KvBytes(mixer.kv_type, mixer.head_size);
}

int64_t PageBytes(const ModelSpec& spec, LayerRange layers) {
  int64_t bytes = 0;
  for (int i = layers.first; i < layers.end(); ++i) bytes += PageBytes(spec.layers[i]);
  return bytes;
}

int64_t WorkspaceBytes(const ModelSpec& spec, int step_tokens, Processor processor,
                       bool owns_layers) {
  const ActivationWidths widths = MeasureActivations(spec);
  const int64_t prepared_input = step_tokens * widths.WidestInput() * kFloatBytes;
  if (!processor.gpu) {
    return (widths.experts > 0 ? CpuExpertWorkspaceBytes(widths, step_tokens) : prepared_input) +
           (owns_layers ? (4 + processor.threads) * kMiB : 0);
  }
  const int64_t products = prepared_input + GpuExpertWorkspaceBytes(widths, step_tokens);
  if (!owns_layers) return products + 48 * kMiB;
  // Attention's queries and work list, the sampler's weights, and partial sums.
  return products + step_tokens * widths.queries * kFloatBytes +
         2 * kLogitRows * kFloatBytes * spec.vocabulary + 120 * kMiB;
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
  if (processor.gpu) return bytes + duties.expert_workers * kNcclBytesPerPeer;

  // The sampler works on four rows of logits. Returned rows are queued and copied as residuals are.
  const int64_t logit_rows =
      4 + (1 + limits.steps_in_flight) * MostReturnedLogitRows(spec.vocabulary);
  return bytes + (limits.step_tokens * widths.angles + logit_rows * logits) * kFloatBytes +
         kProgramBytes;
}

int64_t HostScratchBytes(const ModelSpec& spec, const StepLimits& limits, int threads) {
  const ActivationWidths widths = MeasureActivations(spec);
  return limits.step_tokens * ServingFloats(widths) * kFloatBytes +
         WorkspaceBytes(spec, limits.step_tokens, {.threads = threads}, /*owns_layers=*/false);
}

}  // namespace weft
