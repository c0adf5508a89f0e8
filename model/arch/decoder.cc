#include "model/arch/decoder.h"

#include <algorithm>

#include "base/status.h"

namespace weft {
namespace {

constexpr int kMostSpareBlocks = 64;

RopeSpec ReadRope(SpecReader& reader, const DecoderTraits& traits, int head_size, int context) {
  const int rotated = reader.Size("rope.dimension_count", head_size);
  if (rotated % 2 != 0 || rotated > head_size) {
    reader.Fail(
        InvalidArgument("RoPE cannot turn {} elements of a head of {}", rotated, head_size));
  }
  // Old files have a factor under another key and no type. Some say 0 for "no scaling".
  const double factor = reader.Real("rope.scaling.factor", reader.Real("rope.scale_linear", 0));
  const absl::StatusOr<RopeScaling> scaling =
      RopeScalingFromName(reader.String("rope.scaling.type", factor > 0 ? "linear" : "none"));
  reader.Fail(scaling.status());
  return {
      .pairs_halves = traits.rope_pairs_halves,
      .pairs = rotated / 2,
      .base = reader.PositiveReal("rope.freq_base", 10000),
      .scaling = scaling.value_or(RopeScaling::kNone),
      .factor = factor > 0 ? factor : 1,
      .original_context = reader.Size("rope.scaling.original_context_length", context),
      .magnitude = reader.PositiveReal("rope.scaling.attn_factor", 1),
      .beta_fast = reader.PositiveReal("rope.scaling.yarn_beta_fast", 32),
      .beta_slow = reader.PositiveReal("rope.scaling.yarn_beta_slow", 1),
      .blends_from_whole_pairs = reader.Bool("rope.scaling.yarn_truncate", true),
  };
}

}  // namespace

ModelSpec DescribeDecoder(SpecReader& reader, const DecoderTraits& traits) {
  if (!reader.Bool("attention.causal", true)) {
    reader.Fail(Unimplemented("attention.causal is false: this model does not generate text"));
  }
  const int width = reader.Size("embedding_length");
  const int head_size = ReadHeadSize(reader);
  const FeedForwardReader feed_forward(reader, traits.feed_forward, width);
  const int context = reader.Size("context_length");
  ModelSpec spec = {
      .width = width,
      .vocabulary = reader.Rows("token_embd.weight"),
      .max_context = context,
      .norm_epsilon = static_cast<float>(reader.PositiveReal("attention.layer_norm_rms_epsilon")),
      .rope = ReadRope(reader, traits, head_size, context),
  };
  if (reader.Has("rope_freqs.weight")) {
    spec.rope_divisors = reader.Vector("rope_freqs.weight", spec.rope.pairs);
  }
  spec.embedding = reader.Matrix("token_embd.weight", spec.vocabulary, width);
  // The last blocks may predict further tokens, for an engine that drafts with them.
  const int blocks = reader.Size("block_count");
  const int64_t spare = reader.Integer("nextn_predict_layers", 0);
  if (spare < 0 || spare >= std::min(blocks, kMostSpareBlocks)) {
    reader.Fail(InvalidArgument("nextn_predict_layers is {}, of {} blocks", spare, blocks));
  }
  for (int layer = 0; layer < blocks && reader.ok(); ++layer) {
    if (layer < blocks - spare) {
      spec.layers.push_back(
          {traits.read_mixer(reader, traits.attention, layer), feed_forward.Read(layer)});
    } else {
      reader.Ignore(SpecReader::Block(layer));
    }
  }
  spec.head = {
      .norm = reader.Vector("output_norm.weight", width),
      .output = reader.Has("output.weight") ? reader.Matrix("output.weight", spec.vocabulary, width)
                                            : spec.embedding,
  };
  return spec;
}

}  // namespace weft
