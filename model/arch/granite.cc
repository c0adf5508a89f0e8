// Granite 3, dense or with experts: Llama's blocks, with four constant factors.
#include "base/status.h"
#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {

ModelSpec DescribeGranite(SpecReader& reader) {
  // This family uses the key to say whether it has RoPE at all.
  if (!reader.Bool("rope.scaling.finetuned", true)) {
    reader.Fail(Unimplemented("rope.scaling.finetuned is false: Granite needs RoPE in Weft"));
  }
  ModelSpec spec = DescribeDecoder(reader, {.feed_forward = {.experts = Experts::kIfCounted,
                                                             .renormalize = true,
                                                             .shared = SharedExpert::kIfSized}});
  // Zero stands for a factor that is not set.
  const auto read_factor = [&](std::string_view key, float& factor) {
    if (reader.Real(key, 0) != 0) factor = static_cast<float>(reader.PositiveReal(key));
  };
  read_factor("embedding_scale", spec.embedding_scale);
  read_factor("residual_scale", spec.block_scale);
  for (LayerSpec& layer : spec.layers)
    read_factor("attention.scale", layer.mixer.heads()->score_scale);
  spec.head.scale = static_cast<float>(1 / reader.PositiveReal("logit_scale"));
  return spec;
}

}  // namespace weft
