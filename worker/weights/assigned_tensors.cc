#include "worker/weights/assigned_tensors.h"

#include "model/tensor_list.h"

namespace weft {

std::vector<TensorSpec> AssignedTensors(const ModelSpec& spec, const ShardOptions& shard) {
  std::vector<TensorSpec> tensors;
  const auto add = [&](const TensorList& list) {
    for (const TensorSpec* vector : list.vectors) tensors.push_back(*vector);
    for (const TensorSpec* matrix : list.matrices) tensors.push_back(*matrix);
  };
  const auto add_experts = [&](const ExpertsSpec& experts, ExpertRange held) {
    const TensorList stacks(experts.stacks);
    for (const TensorSpec* stack : stacks.matrices) tensors.push_back(stack->Slice(held));
    if (!experts.biases || held.count == 0) return;
    const auto& [gate, up, down] = *experts.biases;
    for (const TensorSpec* biases : {&gate, &up, &down}) {
      tensors.push_back(biases->Cut(held.first, held.count));
    }
  };
  if (shard.owns_layers && spec.rope_divisors) tensors.push_back(*spec.rope_divisors);
  if (shard.owns_layers && shard.layers.first == 0) tensors.push_back(spec.embedding);
  for (int i = 0; i < shard.layers.count; ++i) {
    const LayerSpec& layer = spec.layers[shard.layers.first + i];
    if (shard.owns_layers) add(TensorList(layer.mixer, layer.feed_forward));
    if (const std::optional<ExpertsSpec>& experts = layer.feed_forward.experts) {
      const ExpertRange all = {0, experts->count};
      add_experts(*experts, shard.experts.empty() ? all : shard.experts[i].experts);
    }
  }
  if (shard.owns_layers && shard.layers.end() == spec.layer_count()) add(TensorList(spec.head));
  return tensors;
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
