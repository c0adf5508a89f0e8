// gpt-oss: attention sinks, a window in every other layer, and biases throughout.
#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {

ModelSpec DescribeGptOss(SpecReader& reader) {
  ModelSpec spec = DescribeDecoder(reader, {.rope_pairs_halves = true,
                                            .feed_forward = {.norm = "post_attention_norm.weight",
                                                             .activation = Activation::kClampedSilu,
                                                             .experts = Experts::kAlways,
                                                             .renormalize = true,
                                                             .expert_biases = true}});
  AlternateWindows(reader, reader.Size("attention.sliding_window"), /*period=*/2, spec);
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    auto& attention = std::get<AttentionSpec>(spec.layers[layer].mixer.core);
    attention.sinks =
        reader.Vector(SpecReader::Block(layer) + "attn_sinks.weight", attention.heads.count);
  }
  return spec;
}

}  // namespace weft
