// A model as data: its layers, and for each tensor a role, a shape and a type.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/kv_type.h"
#include "base/tensor_type.h"
#include "model/rope.h"

namespace weft {

namespace gguf {
class ModelFile;
}

struct ExpertRange {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
  bool Has(int expert) const { return expert >= first && expert < end(); }
};

// A matrix, a vector as a matrix of one row, or some of a stack that has a matrix for each expert.
struct TensorSpec {
  std::string name;
  TensorType type = TensorType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  int first_matrix = 0;
  int matrices = 1;

  int64_t matrix_bytes() const { return rows * RowBytes(type, columns); }  // In the file.
  TensorSpec Slice(ExpertRange experts) const {
    return {name, type, rows, columns, experts.first, experts.count};
  }
};

struct LinearSpec {
  TensorSpec weight;
  std::optional<TensorSpec> bias;
};

// residual += output(attention(rope(query(x)), rope(key(x)), value(x))), where x = norm(residual).
struct AttentionSpec {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  float score_scale = 1;
  TensorSpec norm;
  LinearSpec query;
  LinearSpec key;
  LinearSpec value;
  LinearSpec output;
  // Applied before RoPE: to each head, or to all of them as one if they are that long.
  std::optional<TensorSpec> query_norm;
  std::optional<TensorSpec> key_norm;
  KvType kv_type = KvType::kF16;  // The user's choice, not the file's.
};

// down(silu(gate(x)) * up(x)).
struct GatedSpec {
  TensorSpec gate;
  TensorSpec up;
  LinearSpec down;
};

// A weighted sum of the `used` experts that have the largest router(x).
struct ExpertsSpec {
  int count = 0;
  int used = 0;
  bool renormalize = false;  // The weights are a softmax over those alone, rather than over all.
  TensorSpec router;
  GatedSpec stacks;  // Without biases.
  // The layer's dense part is a shared expert, which is multiplied by sigmoid(shared_gate(x)).
  std::optional<TensorSpec> shared_gate;
};

// residual += experts(x) + dense(x), where x = norm(residual). It has either or both.
struct FeedForwardSpec {
  TensorSpec norm;
  std::optional<GatedSpec> dense;
  std::optional<ExpertsSpec> experts;
};

struct LayerSpec {
  AttentionSpec mixer;
  FeedForwardSpec feed_forward;
};

// logits = output(norm(residual)). With tied embeddings, `output` is the embedding table.
struct HeadSpec {
  TensorSpec norm;
  TensorSpec output;
  float scale = 1;  // Of the logits.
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
  std::optional<TensorSpec> rope_divisors;  // Llama 3's: one for each frequency.
  TensorSpec embedding;
  std::vector<LayerSpec> layers;
  HeadSpec head;

  int layer_count() const { return static_cast<int>(layers.size()); }
  // The first layer's that has any, or null. All layers agree in `count` and `used`.
  const ExpertsSpec* experts() const;
  void SetKvType(KvType type) {
    for (LayerSpec& layer : layers) layer.mixer.kv_type = type;
  }
};

// Reads the header only. It succeeds if every tensor that the architecture needs is there with the
// right shape and a supported type, and none is left over, since that would change the arithmetic.
absl::StatusOr<ModelSpec> ReadModelSpec(const gguf::ModelFile& file, const RopeOverride& rope = {});

}  // namespace weft
