#include "model/footprint.h"

#include <algorithm>

#include "base/token.h"
#include "base/units.h"
#include "model/tensor_list.h"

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

int64_t LoadedBytes(const TensorList& tensors) {
  int64_t bytes = 0;
  for (const TensorSpec* matrix : tensors.matrices)
    bytes += matrix->matrices * MatrixBytes(*matrix);
  for (const TensorSpec* vector : tensors.vectors) {
    bytes += vector->rows * vector->columns * kFloatBytes;
  }
  return bytes;
}

// Of one expert.
int64_t ExpertBiasBytes(const LayerSpec& layer) {
  const std::optional<ExpertsSpec>& experts = layer.feed_forward.experts;
  if (!experts || !experts->biases) return 0;
  const auto& [gate, up, down] = *experts->biases;
  return (gate.columns + up.columns + down.columns) * kFloatBytes;
}

int64_t KvPageBytes(const HeadsSpec& heads) {
  return int64_t{heads.latent_size > 0 ? 1 : 2} * heads.kv_count * kPageTokens *
         KvBytes(heads.kv_type, heads.size);
}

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

// The step's tokens prepared once, and a batch of the rows between an expert's products.
int64_t CpuExpertWorkspaceBytes(const ActivationWidths& widths, int64_t step_tokens) {
  const int64_t choices = step_tokens * std::max(widths.used_experts, widths.latent_heads);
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

// What the mixers need beyond plain attention.
int64_t GpuMixerWorkspaceBytes(const ModelSpec& spec, int64_t step_tokens) {
  int64_t bytes = spec.delta_net() != nullptr ? 32 * step_tokens : 0;
  const HeadsSpec* heads = spec.heads();
  if (heads == nullptr) return bytes;
  // A second work list, and its page tables.
  if (spec.window() > 0) bytes += 32 * step_tokens * (2 + heads->count / 16) + 2 * kMiB;
  if (heads->latent_size == 0) return bytes;
  // Partial results beyond the usual ones, and the f16 rows of the heads' products.
  const int64_t count = heads->count;
  return bytes + std::max<int64_t>(640 * count * (4 * heads->latent_size + 16) - 60 * kMiB, 0) +
         std::max<int64_t>(16384, 128 * count) *
             (2 * RoundUp(heads->size, kMatrixColumnPadding) + 9);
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

// Sequences take pages as they need them, so these sizes decide only how many run at once.
TrailShape PlanTrail(const ModelSpec& spec, const StepLimits& limits) {
  const int64_t pages = limits.pages;
  const int64_t slots = limits.slots;
  if (spec.delta_net() != nullptr) {
    // One for every 4,096 tokens of the pool, which take about as much memory. Each slot could use
    // its own and a checkpoint.
    const int64_t states = std::min(std::max<int64_t>(pages / 64, 8), 2 * slots + 2);
    return {.is_recurrent = true, .pages = static_cast<int>(states)};
  }
  const int window = spec.window();
  if (window == 0) return {};
  const int64_t each = DivideRoundingUp(window, kPageTokens) + 2;
  const int64_t in_flight = (limits.steps_in_flight + int64_t{1}) *
                            (DivideRoundingUp(limits.step_tokens, kPageTokens) + 1);
  const int64_t held = std::min(slots * each, std::max(4 * each, pages / 4));
  return {.window = window, .pages = static_cast<int>(std::min(pages, held + in_flight))};
}

int64_t MostTableEntries(const StepLimits& limits) {
  return std::max<int64_t>(limits.pages,
                           std::min<int64_t>(int64_t{limits.pages} * limits.slots, 1 << 18));
}

int64_t MostReturnedLogitRows(int vocabulary) {
  return std::max<int64_t>(2 * kMiB / (vocabulary * kFloatBytes), 1);
}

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

int64_t ExpertBytes(const LayerSpec& layer) {
  const std::optional<ExpertsSpec>& experts = layer.feed_forward.experts;
  if (!experts) return 0;
  const GatedSpec& stacks = experts->stacks;
  return MatrixBytes(stacks.gate) + MatrixBytes(stacks.up) + MatrixBytes(stacks.down.weight) +
         ExpertBiasBytes(layer);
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
  return LoadedBytes(TensorList(layer.mixer, layer.feed_forward));
}

int64_t WeightBytes(const HeadSpec& head) { return LoadedBytes(TensorList(head)); }

int64_t WeightBytes(const ModelSpec& spec, LayerRange layers) {
  int64_t bytes = layers.end() == spec.layer_count() ? WeightBytes(spec.head) : 0;
  for (int i = layers.first; i < layers.end(); ++i) bytes += WeightBytes(spec.layers[i]);
  return bytes;
}

int64_t PageBytes(const LayerSpec& layer) {
  const HeadsSpec* heads = layer.mixer.heads();
  return heads != nullptr && heads->window == 0 ? KvPageBytes(*heads) : 0;
}

int64_t TrailPageBytes(const LayerSpec& layer) {
  const HeadsSpec* heads = layer.mixer.heads();
  if (heads == nullptr) return layer.mixer.delta_net()->shape.state_bytes();
  return heads->window > 0 ? KvPageBytes(*heads) : 0;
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
    return (widths.experts + widths.latent_heads > 0 ? CpuExpertWorkspaceBytes(widths, step_tokens)
                                                     : prepared_input) +
           (owns_layers ? (4 + processor.threads) * kMiB : 0);
  }
  const int64_t products = prepared_input + GpuExpertWorkspaceBytes(widths, step_tokens);
  if (!owns_layers) return products + 48 * kMiB;
  // Attention's queries and work list, the sampler's weights, and partial sums.
  return products + step_tokens * widths.queries * kFloatBytes +
         2 * kLogitRows * kFloatBytes * spec.vocabulary + 120 * kMiB +
         GpuMixerWorkspaceBytes(spec, step_tokens);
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
