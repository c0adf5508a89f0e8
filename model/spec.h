// A model as data: its layers, and for each tensor a role, a shape and a type.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "base/activation.h"
#include "base/delta_net_shape.h"
#include "base/kv_type.h"
#include "model/rope.h"
#include "model/tensor_spec.h"

namespace weft {

namespace gguf {
class ModelFile;
}

struct LinearSpec {
  TensorSpec weight;
  std::optional<TensorSpec> bias;
};

// What attends to what, and through which cache.
struct HeadsSpec {
  int count = 0;
  int kv_count = 0;
  int size = 0;
  int latent_size = 0;  // If not 0, there are only keys, and a value is this much of a key's end.
  float score_scale = 1;
  float soft_cap = 0;
  int window = 0;                 // If not 0, a token sees this many positions, its own the last.
  KvType kv_type = KvType::kF16;  // The user's choice, not the file's.
};

// attention(rope(query(x)), rope(key(x)), value(x)), times sigmoid(gate(x)) if there is a gate.
struct AttentionSpec {
  HeadsSpec heads;
  LinearSpec query;
  LinearSpec key;
  LinearSpec value;
  // Applied before RoPE: to each head, or to all of them as one if they are that long.
  std::optional<TensorSpec> query_norm;
  std::optional<TensorSpec> key_norm;
  std::optional<TensorSpec> gate;
  std::optional<TensorSpec> sinks;
};

// Every head's key and value are products of one latent vector, so the cache holds only that and a
// short rotated key. The heads' matrices apply to the queries and the results instead.
struct LatentAttentionSpec {
  HeadsSpec heads;
  // If it has these, the queries are products of query_norm(query_down(x)), and not of x.
  std::optional<TensorSpec> query_down;
  std::optional<TensorSpec> query_norm;
  TensorSpec query;
  TensorSpec rotated_query;
  TensorSpec latent;
  TensorSpec latent_norm;
  TensorSpec rotated_key;
  TensorSpec into_latent;  // Stacks, with a matrix for each head.
  TensorSpec out_of_latent;
};

// head_norm(delta_net(x)) * silu(gate(x)). kernels/delta_net.h has the recurrence.
struct DeltaNetSpec {
  DeltaNetShape shape;
  TensorSpec query;
  TensorSpec key;
  TensorSpec value;
  TensorSpec gate;
  TensorSpec strength;
  TensorSpec interval;
  TensorSpec convolution;
  TensorSpec interval_biases;
  TensorSpec decay_rates;
  TensorSpec head_norm;
};

// residual += post_norm(output(core(norm(residual)))).
struct MixerSpec {
  TensorSpec norm;
  std::variant<AttentionSpec, LatentAttentionSpec, DeltaNetSpec> core;
  LinearSpec output;
  std::optional<TensorSpec> post_norm;

  // Null if it does not attend.
  const HeadsSpec* heads() const;
  HeadsSpec* heads() { return const_cast<HeadsSpec*>(std::as_const(*this).heads()); }
  // Null if it does.
  const DeltaNetSpec* delta_net() const { return std::get_if<DeltaNetSpec>(&core); }
};

// down(activation(gate(x), up(x))).
struct GatedSpec {
  TensorSpec gate;
  TensorSpec up;
  LinearSpec down;
  Activation activation = Activation::kSilu;
};

// Each has a row for each expert.
struct ExpertBiasesSpec {
  TensorSpec gate;
  TensorSpec up;
  TensorSpec down;
};

// A weighted sum of the `used` experts that router(x) prefers. kernels/experts.h has the rules.
struct ExpertsSpec {
  int count = 0;
  int used = 0;
  bool renormalize = false;
  bool sigmoid = false;
  int groups = 1;
  int used_groups = 1;
  float scale = 1;
  LinearSpec router;
  std::optional<TensorSpec> merit_biases;
  GatedSpec stacks;
  std::optional<ExpertBiasesSpec> biases;
  // The layer's dense part is a shared expert, which is multiplied by sigmoid(shared_gate(x)).
  std::optional<TensorSpec> shared_gate;
};

// residual += experts(x) + dense(x), where x = norm(residual). It has either or both.
struct FeedForwardSpec {
  TensorSpec norm;
  std::optional<GatedSpec> dense;
  std::optional<ExpertsSpec> experts;
  std::optional<TensorSpec> post_norm;  // Only without experts.
};

struct LayerSpec {
  MixerSpec mixer;
  FeedForwardSpec feed_forward;
};

// logits = output(norm(residual)). With tied embeddings, `output` is the embedding table.
struct HeadSpec {
  TensorSpec norm;
  TensorSpec output;
  float scale = 1;     // Of the logits,
  float soft_cap = 0;  // which then become soft_cap * tanh(logit / soft_cap).
};

struct ModelSpec {
  std::string architecture;
  int width = 0;  // Of the residual stream.
  int vocabulary = 0;
  int64_t max_context = 0;  // What it was trained for, or what its RoPE scaling stretches that to.
  float norm_epsilon = 0;
  float embedding_scale = 1;
  float block_scale = 1;  // Of what each block adds to the residual.
  RopeSpec rope;
  std::optional<RopeSpec> window_rope;      // If layers with a window have their own.
  std::optional<TensorSpec> rope_divisors;  // Llama 3's and Phi-3's: one for each frequency.
  TensorSpec embedding;
  std::vector<LayerSpec> layers;
  HeadSpec head;

  int layer_count() const { return static_cast<int>(layers.size()); }
  // These are the first layer's that has any, or null. All layers agree in their counts and sizes.
  const ExpertsSpec* experts() const;
  const HeadsSpec* heads() const;
  const DeltaNetSpec* delta_net() const;
  // Of the layers that have one, or 0. No model has both windows and DeltaNet.
  int window() const;
  void SetKvType(KvType type);
};

// Reads the header only. It succeeds if every tensor that the architecture needs is there with the
// right shape and a supported type, and none is left over, since that would change the arithmetic.
absl::StatusOr<ModelSpec> ReadModelSpec(const gguf::ModelFile& file, const RopeOverride& rope = {});

}  // namespace weft
