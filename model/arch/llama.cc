// Llama 1 to 3, Mistral, Mixtral, SmolLM2, TinyLlama and their kin.
#include "model/arch/decoder.h"
#include "model/arch/families.h"

namespace weft {

// GGUF files of this family have their query and key rows permuted so that RoPE pairs are adjacent.
ModelSpec DescribeLlama(SpecReader& reader) {
  return DescribeDecoder(reader,
                         {.rope_pairs_halves = false,
                          .feed_forward = {.experts = Experts::kIfCounted, .renormalize = true}});
}

}  // namespace weft
