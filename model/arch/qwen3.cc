// Dense Qwen3.
#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {

ModelSpec DescribeQwen3(SpecReader& reader) {
  return DescribeDecoder(reader, {.rope_pairs_halves = true,
                                  .attention = {.query_key_norm = QueryKeyNorm::kEachHead}});
}

}  // namespace weft
