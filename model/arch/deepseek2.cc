// DeepSeek V2, V3 and R1, and Kimi K2: latent attention, and experts in groups.
#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {
namespace {

// Of one head, before compression.
struct LatentSizes {
  int64_t unrotated;
  int64_t rotated;
  int64_t value;
};

// Files with one attn_kv_b give these under the usual keys. Later ones give the cache's there.
LatentSizes ReadLatentSizes(SpecReader& reader) {
  const int key = reader.Size("attention.key_length_mla", ReadHeadSize(reader));
  const int rotated = reader.Size("rope.dimension_count");
  if (rotated >= key) {
    reader.Fail(
        InvalidArgument("RoPE cannot turn {} elements of a latent head of {}", rotated, key));
  }
  return {key - rotated, rotated,
          reader.Size("attention.value_length_mla", reader.Size("attention.value_length"))};
}

void ReadLatentQueries(SpecReader& reader, const std::string& block, int64_t width,
                       const LatentSizes& size, LatentAttentionSpec& spec) {
  const int heads = spec.heads.count;
  const int64_t each = size.unrotated + size.rotated;
  TensorSpec both;
  if (const std::string down = block + "attn_q_a.weight"; reader.Has(down)) {
    const int rank = reader.Size("attention.q_lora_rank");
    spec.query_down = reader.Matrix(down, rank, width);
    spec.query_norm = reader.Vector(block + "attn_q_a_norm.weight", rank);
    both = reader.Matrix(block + "attn_q_b.weight", heads * each, rank);
  } else {
    both = reader.Matrix(block + "attn_q.weight", heads * each, width);
  }
  spec.query = both.Cut(0, size.unrotated, heads, each);
  spec.rotated_query = both.Cut(size.unrotated, size.rotated, heads, each);
}

void ReadHeadMatrices(SpecReader& reader, const std::string& block, const LatentSizes& size,
                      LatentAttentionSpec& spec) {
  const int heads = spec.heads.count;
  const int rank = spec.heads.latent_size;
  const std::string joined = block + "attn_kv_b.weight";
  const std::string keys = block + "attn_k_b.weight";
  const std::string values = block + "attn_v_b.weight";
  // Some files have all three. Without the later keys, their halves have another program's layout.
  const bool has_later_keys = reader.Integer("attention.key_length_mla", 0) != 0;
  if (reader.Has(keys) && (has_later_keys || !reader.Has(joined))) {
    spec.into_latent = reader.Stack(keys, heads, rank, size.unrotated);
    spec.out_of_latent = reader.Stack(values, heads, size.value, rank);
    reader.Ignore(joined);
    return;
  }
  reader.Ignore(keys);
  reader.Ignore(values);
  TensorSpec both = reader.Matrix(joined, heads * (size.unrotated + size.value), rank);
  both.matrices = heads;
  both.rows /= heads;
  spec.into_latent = both.Cut(0, size.unrotated).Transposed();
  spec.out_of_latent = both.Cut(size.unrotated, size.value);
}

MixerSpec ReadLatentAttention(SpecReader& reader, const AttentionTraits&, int layer) {
  const std::string block = SpecReader::Block(layer);
  const int64_t width = reader.Size("embedding_length");
  const int heads = reader.Size("attention.head_count");
  const int rank = reader.Size("attention.kv_lora_rank");
  const LatentSizes size = ReadLatentSizes(reader);
  if (size.unrotated > rank) {
    reader.Fail(
        InvalidArgument("keys of {} cannot come from a latent of {}", size.unrotated, rank));
  }
  TensorSpec norm = reader.Vector(block + "attn_norm.weight", width);
  const TensorSpec key = reader.Matrix(block + "attn_kv_a_mqa.weight", rank + size.rotated, width);
  LatentAttentionSpec core = {
      .heads = {.count = heads,
                .kv_count = 1,
                .size = static_cast<int>(size.rotated + rank),
                .latent_size = rank,
                .score_scale = 1 / std::sqrt(static_cast<float>(size.unrotated + size.rotated))},
      .latent = key.Cut(0, rank),
      .latent_norm = reader.Vector(block + "attn_kv_a_norm.weight", rank),
      .rotated_key = key.Cut(rank, size.rotated)};
  ReadLatentQueries(reader, block, width, size, core);
  ReadHeadMatrices(reader, block, size, core);
  return {std::move(norm), std::move(core),
          reader.Linear(block + "attn_output", width, heads * size.value)};
}

}  // namespace

ModelSpec DescribeDeepSeek2(SpecReader& reader) {
  if (reader.Real("attention.temperature_scale", 0) != 0) {
    reader.Fail(Unimplemented("attention.temperature_scale is not supported"));
  }
  // Some files do not say how they route. Those with biases use the sigmoid.
  const int first_with_experts = static_cast<int>(
      std::clamp<int64_t>(reader.Integer("leading_dense_block_count", 0), 0, INT32_MAX));
  const bool has_biases = reader.Has(SpecReader::Block(first_with_experts) + "exp_probs_b.bias");
  ModelSpec spec = DescribeDecoder(
      reader, {.feed_forward = {.experts = Experts::kIfCounted,
                                .shared = SharedExpert::kIfCounted,
                                .routing = has_biases ? Routing::kSigmoid : Routing::kSoftmax},
               .read_mixer = ReadLatentAttention});
  if (const double slope = reader.Real("rope.scaling.yarn_log_multiplier", 0); slope != 0) {
    spec.rope.score_slope = slope;
  }
  return spec;
}

}  // namespace weft
