#include "worker/weights/assigned_tensors.h"

namespace weft {
namespace {

struct TensorList {
  template <typename... Parts>
  void AddAll(const Parts&... parts) {
    (Add(parts), ...);
  }

  template <typename Part>
  void Add(const std::optional<Part>& part) {
    if (part) Add(*part);
  }

  void Add(const TensorSpec& tensor) { tensors.push_back(tensor); }
  void Add(const LinearSpec& linear) { AddAll(linear.weight, linear.bias); }
  void Add(const GatedSpec& gated) { AddAll(gated.gate, gated.up, gated.down); }
  void Add(const ExpertsSpec& experts) { AddAll(experts.router, experts.shared_gate); }
  void Add(const FeedForwardSpec& block) { AddAll(block.norm, block.dense, block.experts); }
  void Add(const AttentionSpec& block) {
    AddAll(block.norm, block.query, block.key, block.value, block.output, block.query_norm,
           block.key_norm);
  }

  void AddSlices(const GatedSpec& stacks, ExpertRange experts) {
    AddAll(stacks.gate.Slice(experts), stacks.up.Slice(experts), stacks.down.weight.Slice(experts));
  }

  std::vector<TensorSpec> tensors;
};

}  // namespace

std::vector<TensorSpec> AssignedTensors(const ModelSpec& spec, const ShardOptions& shard) {
  TensorList list;
  if (shard.owns_layers) list.Add(spec.rope_divisors);
  if (shard.owns_layers && shard.layers.first == 0) list.Add(spec.embedding);
  for (int i = 0; i < shard.layers.count; ++i) {
    const LayerSpec& layer = spec.layers[shard.layers.first + i];
    if (shard.owns_layers) list.AddAll(layer.mixer, layer.feed_forward);
    if (const std::optional<ExpertsSpec>& experts = layer.feed_forward.experts) {
      const ExpertRange all = {0, experts->count};
      list.AddSlices(experts->stacks, shard.experts.empty() ? all : shard.experts[i].experts);
    }
  }
  if (shard.owns_layers && shard.layers.end() == spec.layer_count()) {
    list.AddAll(spec.head.norm, spec.head.output);
  }
  return std::move(list.tensors);
}

ShelfKeys AssignedKeys(const ModelSpec& spec, const ShardOptions& shard) {
  // Either the experts in host memory, or all the rest of the shard.
  const auto add = [&](bool on_host, Residence residence, std::vector<WeightShelf::Key>& keys) {
    ShardOptions part = shard;
    part.owns_layers &= !on_host;
    for (auto& [experts, hosted] : part.experts) {
      experts = on_host ? ExpertRange{experts.end() - hosted, hosted}
                        : ExpertRange{experts.first, experts.count - hosted};
    }
    for (const TensorSpec& tensor : AssignedTensors(spec, part)) {
      keys.push_back(WeightShelf::Key::Of(tensor, residence));
    }
  };
  ShelfKeys keys;
  add(/*on_host=*/false, Residence::kDevice, keys.device);
  add(/*on_host=*/true, Residence::kHost, keys.device);
  add(/*on_host=*/true, Residence::kDevice, keys.host);
  return keys;
}

}  // namespace weft
