// Qwen3-Next and Qwen3.5: gated DeltaNet in most layers, and gated attention in the rest. For text,
// Qwen3.5's RoPE over several axes is the plain one.
#include <algorithm>

#include "base/status.h"
#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {
namespace {

DeltaNetShape ReadDeltaNetShape(SpecReader& reader, bool tiles_heads) {
  constexpr int kMost = 1024;
  const DeltaNetShape shape = {reader.Size("ssm.group_count"), reader.Size("ssm.time_step_rank"),
                               reader.Size("ssm.state_size"), reader.Size("ssm.conv_kernel"),
                               tiles_heads};
  if (shape.value_heads % shape.key_heads == 0 &&
      std::max({shape.value_heads, shape.head_size, shape.taps}) <= kMost &&
      reader.Size("ssm.inner_size") == shape.value_heads * shape.head_size) {
    return shape;
  }
  reader.Fail(InvalidArgument(
      "DeltaNet cannot have {} key heads and {} value heads of size {}, {} in all, and {} taps",
      shape.key_heads, shape.value_heads, shape.head_size, reader.Size("ssm.inner_size"),
      shape.taps));
  return {1, 1, 1, 1};
}

// Files have joined these four in several ways.
void ReadDeltaNetInputs(SpecReader& reader, const std::string& block, int64_t width,
                        DeltaNetSpec& spec) {
  const DeltaNetShape& shape = spec.shape;
  const int64_t size = shape.head_size;
  const int64_t keys = shape.key_heads * size;
  const int64_t values = shape.value_heads * size;
  const int64_t all = shape.channels() + values;
  if (const auto by_key_head = reader.Optional(block + "ssm_in.weight", all, width)) {
    const int64_t group = shape.group() * size;
    const auto cut = [&](int64_t first, int64_t run) {
      return by_key_head->Cut(first, run, shape.key_heads, all / shape.key_heads);
    };
    spec.query = cut(0, size);
    spec.key = cut(size, size);
    spec.value = cut(2 * size, group);
    spec.gate = cut(2 * size + group, group);
    return;
  }
  const auto with_gate = reader.Optional(block + "attn_qkv_gate.weight", all, width);
  const TensorSpec joined =
      with_gate ? *with_gate : reader.Matrix(block + "attn_qkv.weight", shape.channels(), width);
  spec.query = joined.Cut(0, keys);
  spec.key = joined.Cut(keys, keys);
  spec.value = joined.Cut(2 * keys, values);
  spec.gate = with_gate ? joined.Cut(shape.channels(), values)
                        : reader.Matrix(block + "attn_gate.weight", values, width);
}

// And these two.
void ReadDeltaNetRates(SpecReader& reader, const std::string& block, int64_t width,
                       DeltaNetSpec& spec) {
  const int64_t heads = spec.shape.value_heads;
  const int64_t group = spec.shape.group();
  if (const auto by_key_head = reader.Optional(block + "ssm_ba.weight", 2 * heads, width)) {
    spec.strength = by_key_head->Cut(0, group, spec.shape.key_heads, 2 * group);
    spec.interval = by_key_head->Cut(group, group, spec.shape.key_heads, 2 * group);
  } else if (const auto both = reader.Optional(block + "ssm_beta_alpha.weight", 2 * heads, width)) {
    spec.strength = both->Cut(0, heads);
    spec.interval = both->Cut(heads, heads);
  } else {
    spec.strength = reader.Matrix(block + "ssm_beta.weight", heads, width);
    spec.interval = reader.Matrix(block + "ssm_alpha.weight", heads, width);
  }
}

template <bool kTilesHeads>
MixerSpec ReadHybridMixer(SpecReader& reader, const AttentionTraits& traits, int layer) {
  const bool is_recurrent =
      reader.Listed("attention.recurrent_layers", layer)
          .value_or((layer + 1) % reader.Size("full_attention_interval", 4) != 0);
  if (!is_recurrent) return ReadAttention(reader, traits, layer);

  const std::string block = SpecReader::Block(layer);
  const int64_t width = reader.Size("embedding_length");
  const DeltaNetShape shape = ReadDeltaNetShape(reader, kTilesHeads);
  TensorSpec norm = reader.Vector(block + "attn_norm.weight", width);
  DeltaNetSpec core = {
      .shape = shape,
      .convolution =
          reader.Matrix(block + "ssm_conv1d.weight", shape.channels(), shape.taps).Transposed(),
      .interval_biases = reader.Vector(block + "ssm_dt.bias", shape.value_heads),
      .decay_rates = reader.Vector(block + "ssm_a", shape.value_heads),
      .head_norm = reader.Vector(block + "ssm_norm.weight", shape.head_size)};
  ReadDeltaNetInputs(reader, block, width, core);
  ReadDeltaNetRates(reader, block, width, core);
  return {std::move(norm), std::move(core),
          reader.Linear(block + "ssm_out", width, int64_t{shape.value_heads} * shape.head_size)};
}

template <bool kTilesHeads>
ModelSpec DescribeHybrid(SpecReader& reader, Experts experts) {
  return DescribeDecoder(reader,
                         {.rope_pairs_halves = true,
                          .attention = {.query_key_norm = QueryKeyNorm::kEachHead, .gated = true},
                          .feed_forward = {.norm = "post_attention_norm.weight",
                                           .experts = experts,
                                           .renormalize = true,
                                           .shared = SharedExpert::kGated},
                          .read_mixer = ReadHybridMixer<kTilesHeads>});
}

}  // namespace

ModelSpec DescribeQwen3Next(SpecReader& reader) {
  return DescribeHybrid</*kTilesHeads=*/false>(reader, Experts::kAlways);
}

ModelSpec DescribeQwen35(SpecReader& reader) {
  return DescribeHybrid</*kTilesHeads=*/true>(reader, Experts::kNever);
}

ModelSpec DescribeQwen35Moe(SpecReader& reader) {
  return DescribeHybrid</*kTilesHeads=*/true>(reader, Experts::kAlways);
}

}  // namespace weft
