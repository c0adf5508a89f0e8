// The bytes of loaded weights.

#include "model/footprint/weights.h"
#include "model/footprint.h"
#include "model/tensor_list.h"

namespace weft {
namespace {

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

}  // namespace

int64_t ExpertBiasBytes(const LayerSpec& layer) {
  const std::optional<ExpertsSpec>& experts = layer.feed_forward.experts;
  if (!experts || !experts->biases) return 0;
  const auto& [gate, up, down] = *experts->biases;
  return (gate.columns + up.columns + down.columns) * kFloatBytes;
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

}  // namespace weft
