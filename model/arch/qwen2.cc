// Qwen2 and Qwen2.5.
#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {

ModelSpec DescribeQwen2(SpecReader& reader) {
  return DescribeDecoder(reader, {.rope_pairs_halves = true});
}

}  // namespace weft
