// Gemma 2 and the text part of Gemma 3: norms after blocks too, and windows in most layers.
#include <cmath>

#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {
namespace {

// Only the 27B models scale their scores by the width, and only their depth gives them away.
ModelSpec DescribeGemma(SpecReader& reader, QueryKeyNorm query_key_norm, int layers_of_27b) {
  ModelSpec spec = DescribeDecoder(reader, {.rope_pairs_halves = true,
                                            .attention = {.query_key_norm = query_key_norm},
                                            .feed_forward = {.activation = Activation::kGelu}});
  const auto width = static_cast<float>(spec.width);
  spec.embedding_scale = std::sqrt(width);
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    const std::string block = SpecReader::Block(layer);
    auto& [mixer, feed_forward] = spec.layers[layer];
    mixer.post_norm = reader.Vector(block + "post_attention_norm.weight", spec.width);
    feed_forward.post_norm = reader.Vector(block + "post_ffw_norm.weight", spec.width);
    if (spec.layer_count() == layers_of_27b) {
      mixer.heads()->score_scale = std::sqrt(static_cast<float>(mixer.heads()->count) / width);
    }
  }
  return spec;
}

// Zero stands for none.
float ReadSoftCap(SpecReader& reader, std::string_view key, double usual) {
  return reader.Real(key, usual) == 0 ? 0 : static_cast<float>(reader.PositiveReal(key, usual));
}

}  // namespace

ModelSpec DescribeGemma2(SpecReader& reader) {
  ModelSpec spec = DescribeGemma(reader, QueryKeyNorm::kNone, /*layers_of_27b=*/46);
  AlternateWindows(reader, reader.Size("attention.sliding_window", 4096), /*period=*/2, spec);
  for (LayerSpec& layer : spec.layers) {
    layer.mixer.heads()->soft_cap = ReadSoftCap(reader, "attn_logit_softcapping", 50);
  }
  spec.head.soft_cap = ReadSoftCap(reader, "final_logit_softcapping", 30);
  return spec;
}

ModelSpec DescribeGemma3(SpecReader& reader) {
  ModelSpec spec = DescribeGemma(reader, QueryKeyNorm::kEachHead, /*layers_of_27b=*/62);
  if (reader.Integer("attention.sliding_window", 0) != 0) {
    AlternateWindows(reader, reader.Size("attention.sliding_window"), /*period=*/6, spec);
    spec.window_rope = {.pairs_halves = true,
                        .pairs = spec.rope.pairs,
                        .base = reader.PositiveReal("rope.freq_base_swa", 10000)};
  }
  spec.head.soft_cap = ReadSoftCap(reader, "final_logit_softcapping", 0);
  return spec;
}

}  // namespace weft
