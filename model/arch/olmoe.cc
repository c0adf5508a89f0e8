// OLMoE.
#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {

ModelSpec DescribeOlmoe(SpecReader& reader) {
  return DescribeDecoder(reader, {.rope_pairs_halves = true,
                                  .attention = {.query_key_norm = QueryKeyNorm::kAllHeads},
                                  .feed_forward = {.experts = Experts::kAlways}});
}

}  // namespace weft
