// Qwen1.5-MoE and Qwen2-57B-A14B.
#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {

ModelSpec DescribeQwen2Moe(SpecReader& reader) {
  return DescribeDecoder(
      reader, {.rope_pairs_halves = true,
               .feed_forward = {.experts = Experts::kAlways, .shared = SharedExpert::kGated}});
}

}  // namespace weft
