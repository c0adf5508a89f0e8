// GLM-4.5, GLM-4.5-Air and GLM-4.6.
#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {

ModelSpec DescribeGlm4Moe(SpecReader& reader) {
  return DescribeDecoder(reader, {.rope_pairs_halves = true,
                                  .attention = {.query_key_norm = QueryKeyNorm::kEachHeadIfPresent},
                                  .feed_forward = {.norm = "post_attention_norm.weight",
                                                   .experts = Experts::kAlways,
                                                   .shared = SharedExpert::kIfCounted,
                                                   .routing = Routing::kSigmoid}});
}

}  // namespace weft
