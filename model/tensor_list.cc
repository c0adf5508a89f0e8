#include "model/tensor_list.h"

namespace weft {
namespace {

void AppendTo(std::vector<const TensorSpec*>& list, const TensorSpec& tensor) {
  list.push_back(&tensor);
}

void AppendTo(std::vector<const TensorSpec*>& list, const std::optional<TensorSpec>& tensor) {
  if (tensor) list.push_back(&*tensor);
}

template <typename... Tensors>
void AppendAll(std::vector<const TensorSpec*>& list, const Tensors&... tensors) {
  (AppendTo(list, tensors), ...);
}

}  // namespace

void TensorList::Add(const LinearSpec& linear) {
  AppendAll(matrices, linear.weight);
  AppendAll(vectors, linear.bias);
}

void TensorList::Add(const AttentionSpec& attention) {
  for (const LinearSpec* linear : {&attention.query, &attention.key, &attention.value})
    Add(*linear);
  AppendAll(matrices, attention.gate);
  AppendAll(vectors, attention.query_norm, attention.key_norm, attention.sinks);
}

void TensorList::Add(const LatentAttentionSpec& attention) {
  AppendAll(matrices, attention.query_down, attention.query, attention.rotated_query,
            attention.latent, attention.rotated_key, attention.into_latent,
            attention.out_of_latent);
  AppendAll(vectors, attention.query_norm, attention.latent_norm);
}

void TensorList::Add(const DeltaNetSpec& delta_net) {
  AppendAll(matrices, delta_net.query, delta_net.key, delta_net.value, delta_net.gate,
            delta_net.strength, delta_net.interval);
  AppendAll(vectors, delta_net.convolution, delta_net.interval_biases, delta_net.decay_rates,
            delta_net.head_norm);
}

void TensorList::Add(const MixerSpec& mixer) {
  AppendAll(vectors, mixer.norm, mixer.post_norm);
  std::visit([this](const auto& core) { this->Add(core); }, mixer.core);
  Add(mixer.output);
}

void TensorList::Add(const GatedSpec& gated) {
  AppendAll(matrices, gated.gate, gated.up);
  Add(gated.down);
}

void TensorList::Add(const FeedForwardSpec& feed_forward) {
  AppendAll(vectors, feed_forward.norm, feed_forward.post_norm);
  if (feed_forward.dense) Add(*feed_forward.dense);
  if (const std::optional<ExpertsSpec>& experts = feed_forward.experts) {
    Add(experts->router);
    AppendAll(matrices, experts->shared_gate);
    AppendAll(vectors, experts->merit_biases);
  }
}

void TensorList::Add(const HeadSpec& head) {
  AppendAll(vectors, head.norm);
  AppendAll(matrices, head.output);
}

}  // namespace weft
