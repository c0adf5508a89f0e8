#include "worker/shard_options.h"

#include <algorithm>

#include "base/status.h"
#include "base/units.h"

namespace weft {
namespace {

int CountExperts(const LayerSpec& layer) {
  return layer.feed_forward.experts ? layer.feed_forward.experts->count : 0;
}

absl::Status CheckShares(const ModelSpec& spec, LayerRange layers, const ExpertShares& shares) {
  if (std::ssize(shares) != layers.count) {
    return InvalidArgument("there are {} shares of experts for {} layers", shares.size(),
                           layers.count);
  }
  for (int i = 0; i < layers.count; ++i) {
    const auto [experts, on_host] = shares[i];
    const int count = CountExperts(spec.layers[layers.first + i]);
    if (experts.first < 0 || experts.count < 0 || experts.count > count - experts.first) {
      return InvalidArgument("{} experts from {} are not among the {} of layer {}", experts.count,
                             experts.first, count, layers.first + i);
    }
    if (on_host < 0 || on_host > experts.count) {
      return InvalidArgument("{} of {} experts cannot be on the host", on_host, experts.count);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckEachIsHeldOnce(const ModelSpec& spec, const ShardOptions& options) {
  for (int i = 0; i < options.layers.count; ++i) {
    const int layer = options.layers.first + i;
    for (int expert = 0; expert < CountExperts(spec.layers[layer]); ++expert) {
      const auto holds = [&](const ExpertShares& shares) { return shares[i].experts.Has(expert); };
      const int64_t holders =
          std::ranges::count_if(options.expert_workers, holds) + (holds(options.experts) ? 1 : 0);
      if (holders != 1) {
        return InvalidArgument("expert {} of layer {} is on {} workers", expert, layer, holders);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckExperts(const ModelSpec& spec, const ShardOptions& options) {
  const bool alone = options.owns_layers && options.expert_workers.empty();
  if (alone && options.experts.empty()) return absl::OkStatus();
  if (!alone && spec.experts() == nullptr) {
    return InvalidArgument("a dense model cannot have expert workers");
  }
  WEFT_RETURN_IF_ERROR(CheckShares(spec, options.layers, options.experts));
  for (const ExpertShares& shares : options.expert_workers) {
    WEFT_RETURN_IF_ERROR(CheckShares(spec, options.layers, shares));
  }
  if (!options.processor.gpu && std::ranges::any_of(options.experts, &ExpertShare::on_host)) {
    return InvalidArgument("only a GPU's worker keeps experts on the host");
  }
  return options.owns_layers ? CheckEachIsHeldOnce(spec, options) : absl::OkStatus();
}

}  // namespace

bool ShardOptions::computes_on_host() const {
  return host_experts != HostExperts::kGpu && std::ranges::any_of(experts, &ExpertShare::on_host);
}

absl::Status CheckOptions(const ModelSpec& spec, const ShardOptions& options) {
  const LayerRange layers = options.layers;
  if (layers.first < 0 || layers.count < 1 || layers.count > spec.layer_count() - layers.first) {
    return InvalidArgument("{} layers from {} are not among the model's {}", layers.count,
                           layers.first, spec.layer_count());
  }
  const StepLimits& limits = options.limits;
  if (std::min({limits.step_tokens, limits.steps_in_flight, limits.open_steps, limits.slots,
                limits.pages}) < 1) {
    return InvalidArgument("a stage needs at least one token, step, slot and page");
  }
  return CheckExperts(spec, options);
}

absl::Status ReserveWorkspace(const ModelSpec& spec, const ShardOptions& options,
                              Backend& backend) {
  const ActivationWidths widths = MeasureActivations(spec);
  WorkspaceShape shape = {.rows = options.limits.step_tokens,
                          .input_columns = widths.WidestInput(),
                          .experts = static_cast<int>(widths.experts),
                          .used_experts = static_cast<int>(widths.used_experts),
                          .expert_columns = widths.WidestExpertInput()};
  if (options.owns_layers) {
    if (const HeadsSpec* heads = spec.heads()) {
      shape.heads = heads->count;
      shape.kv_heads = heads->kv_count;
      shape.head_size = heads->size;
      shape.kv_type = heads->kv_type;
      shape.latent_size = heads->latent_size;
    }
    if (const DeltaNetSpec* delta_net = spec.delta_net()) shape.delta_net = delta_net->shape;
    shape.trails = spec.window() > 0;
    shape.pages = MostTableEntries(options.limits);
    shape.vocabulary = spec.vocabulary;
  }
  WEFT_ASSIGN_OR_RETURN(const int64_t bytes, backend.ReserveWorkspace(shape));
  const int64_t planned =
      WorkspaceBytes(spec, options.limits.step_tokens, options.processor, options.owns_layers);
  if (bytes <= planned) return absl::OkStatus();
  return ResourceExhausted("the kernels need {} of workspace, but the plan has {}",
                           FormatBytes(bytes), FormatBytes(planned));
}

int MostChoices(const ModelSpec& spec, const ExpertShares& shares) {
  int most = 1;
  for (const ExpertShare& share : shares) most = std::max(most, share.experts.count);
  return std::min(most, spec.experts()->used);
}

}  // namespace weft
