// Phi-3, Phi-3.5 and Phi-4. Like llama.cpp, it applies no window, whatever the file says.
#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {

ModelSpec DescribePhi3(SpecReader& reader) {
  ModelSpec spec =
      DescribeDecoder(reader, {.rope_pairs_halves = true, .feed_forward = {.up_holds_gate = true}});
  // Long RoPE has one set of divisors for the original context and one for more. A sequence cannot
  // change them as it grows, since its keys are cached.
  const int64_t context = reader.served_context() != 0 ? reader.served_context() : spec.max_context;
  const auto for_long = reader.Optional("rope_factors_long.weight", 1, spec.rope.pairs);
  const auto for_short = reader.Optional("rope_factors_short.weight", 1, spec.rope.pairs);
  spec.rope.is_limited = for_long && context <= spec.rope.original_context;
  if (for_long) spec.rope_divisors = spec.rope.is_limited ? for_short : for_long;
  return spec;
}

}  // namespace weft
