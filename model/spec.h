// A model as data: its layers, and for each tensor a role, a shape and a type.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/tensor_type.h"
#include "model/rope.h"

namespace weft {

namespace gguf {
class ModelFile;
}

// A matrix, or a vector as a matrix of one row.
struct TensorSpec {
  std::string name;
  TensorType type = TensorType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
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
  TensorSpec norm;
  LinearSpec query;
  LinearSpec key;
  LinearSpec value;
  LinearSpec output;
  // Applied to each head before RoPE.
  std::optional<TensorSpec> query_norm;
  std::optional<TensorSpec> key_norm;
};

// residual += down(silu(gate(x)) * up(x)), where x = norm(residual).
struct FeedForwardSpec {
  TensorSpec norm;
  TensorSpec gate;
  TensorSpec up;
  LinearSpec down;
};

struct LayerSpec {
  AttentionSpec mixer;
  FeedForwardSpec feed_forward;
};

// logits = output(norm(residual)). With tied embeddings, `output` is the embedding table.
struct HeadSpec {
  TensorSpec norm;
  TensorSpec output;
};

struct ModelSpec {
  std::string architecture;
  int width = 0;  // Of the residual stream.
  int vocabulary = 0;
  int64_t max_context = 0;  // What it was trained for, or what its RoPE scaling stretches that to.
  float norm_epsilon = 0;
  RopeSpec rope;
  std::optional<TensorSpec> rope_divisors;  // Llama 3's: one for each frequency.
  TensorSpec embedding;
  std::vector<LayerSpec> layers;
  HeadSpec head;

  int layer_count() const { return static_cast<int>(layers.size()); }
};

// Reads the header only. It succeeds if every tensor that the architecture needs is there with the
// right shape and a supported type, and none is left over, since that would change the arithmetic.
absl::StatusOr<ModelSpec> ReadModelSpec(const gguf::ModelFile& file, const RopeOverride& rope = {});

}  // namespace weft
