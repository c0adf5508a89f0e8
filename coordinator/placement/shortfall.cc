#include "coordinator/placement/shortfall.h"

#include <string>

#include "base/status.h"
#include "base/token.h"
#include "base/units.h"
#include "model/tensor_list.h"

namespace weft::planning {
namespace {

constexpr size_t kMostNamedWorkers = 4;

std::string DescribeHolding(const Shard& shard) {
  int experts = 0;
  for (const ExpertShare& share : shard.experts) experts += share.experts.count - share.on_host;
  if (!shard.owns_layers) return fmt::format("{} experts", experts);
  if (shard.experts.empty()) return fmt::format("{} layers", shard.layers.count);
  return fmt::format("{} layers and {} experts", shard.layers.count, experts);
}

std::string DescribeExcesses(const Hardware& hardware, const Placement& placement) {
  std::vector<std::string> excesses;
  for (const Shard& shard : placement.shards) {
    const Capacity& worker = hardware[shard.worker];
    if (shard.bytes() > worker.memory_bytes) {
      excesses.push_back(
          fmt::format("worker {} has {} but needs {} for {} (weights {}, cache {}, scratch {})",
                      worker.name, FormatBytes(worker.memory_bytes), FormatBytes(shard.bytes()),
                      DescribeHolding(shard), FormatBytes(shard.weight_bytes),
                      FormatBytes(shard.cache_bytes), FormatBytes(shard.scratch_bytes)));
    }
    if (shard.host_bytes > worker.host_memory_bytes) {
      excesses.push_back(fmt::format("worker {} has {} of host memory but needs {}", worker.name,
                                     FormatBytes(worker.host_memory_bytes),
                                     FormatBytes(shard.host_bytes)));
    }
  }
  std::string text;
  for (size_t i = 0; i < std::min(excesses.size(), kMostNamedWorkers); ++i)
    text += "; " + excesses[i];
  if (excesses.size() <= kMostNamedWorkers) return text;
  return fmt::format("{}; and {} more are over", text, excesses.size() - kMostNamedWorkers);
}

// As `weft quantize` would leave it, or near enough: no matrix grows.
ModelSpec Quantized(ModelSpec spec, TensorType type) {
  const auto narrow = [](TensorSpec& matrix, TensorType to) {
    if (matrix.columns % Describe(to).block_size != 0) to = TensorType::kQ8_0;
    if (matrix.columns % Describe(to).block_size == 0 &&
        RowBytes(to, matrix.columns) < RowBytes(matrix.type, matrix.columns)) {
      matrix.type = to;
    }
  };
  const auto narrow_all = [&](const TensorList& tensors) {
    for (const TensorSpec* matrix : tensors.matrices)
      narrow(const_cast<TensorSpec&>(*matrix), type);
  };
  for (auto& [mixer, feed_forward] : spec.layers) {
    narrow_all(TensorList(mixer));
    if (feed_forward.dense) narrow_all(TensorList(*feed_forward.dense));
    if (feed_forward.experts) narrow_all(TensorList(feed_forward.experts->stacks));
  }
  narrow(spec.head.output, type == TensorType::kQ8_0 ? type : TensorType::kQ6_K);
  return spec;
}

bool FitsWithHostMemory(const Problem& problem, int step_tokens, int pages) {
  std::vector<Capacity> workers;
  for (int i = 0; i < problem.hardware.size(); ++i) {
    workers.emplace_back(problem.hardware[i]).host_memory_bytes += 1024 * 1024 * kGiB;
  }
  const Hardware hardware(workers, {}, problem.options.nccl);
  return Planner({problem.spec, hardware, problem.options, problem.manual}, step_tokens)
      .Fits({pages});
}

std::optional<TensorType> WidestFittingType(const Problem& problem, int step_tokens, int pages) {
  using enum TensorType;
  for (const TensorType type : {kQ8_0, kQ6_K, kQ5_K, kQ4_K, kQ4_0, kQ3_K, kQ2_K}) {
    const ModelSpec spec = Quantized(problem.spec, type);
    if (Planner({spec, problem.hardware, problem.options, problem.manual}, step_tokens)
            .Fits({pages})) {
      return type;
    }
  }
  return std::nullopt;
}

}  // namespace

absl::Status ExplainShortfall(const Problem& problem, int step_tokens, int pages) {
  Planner planner(problem, step_tokens);
  const std::optional<Layout> closest = planner.Closest({pages});
  if (!closest) {
    return InvalidArgument("{} workers cannot all have a share of {} layers and their experts",
                           problem.hardware.size(), problem.spec.layer_count());
  }
  const Placement placement = planner.Finish(*closest, pages);

  std::string remedies = "that much more memory there";
  if (FitsWithHostMemory(problem, step_tokens, pages)) {
    remedies += ", or more host memory for the GPUs' experts";
  }
  if (const int most = Bisect(0, pages - 1, [&](int fewer) { return planner.Fits({fewer}); })) {
    remedies += fmt::format(", or {} {}", problem.options.kv_tokens != 0 ? "--kv-tokens" : "--ctx",
                            int64_t{most} * kPageTokens);
  }
  if (const std::optional<TensorType> type = WidestFittingType(problem, step_tokens, pages)) {
    remedies += fmt::format(", or weights in {}", Name(*type));
  }
  const int64_t shortfall = closest->cost.shortfall;
  return ResourceExhausted(
      "the model does not fit: with a cache of {} tokens it is {} short ({} bytes){}. It would fit "
      "with {}",
      int64_t{pages} * kPageTokens, FormatBytes(shortfall), shortfall,
      DescribeExcesses(problem.hardware, placement), remedies);
}

}  // namespace weft::planning
