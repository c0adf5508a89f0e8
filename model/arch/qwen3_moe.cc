// Qwen3-30B-A3B, Qwen3-235B-A22B and Qwen3-Coder.
#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {

ModelSpec DescribeQwen3Moe(SpecReader& reader) {
  return DescribeDecoder(reader,
                         {.rope_pairs_halves = true,
                          .attention = {.query_key_norm = QueryKeyNorm::kEachHead},
                          .feed_forward = {.experts = Experts::kAlways, .renormalize = true}});
}

}  // namespace weft
