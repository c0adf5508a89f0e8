#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "model/checkpoint/json.h"
#include "model/gguf/metadata.h"

namespace weft::checkpoint {

// Writes the tokens of tokenizer.json, their types, and their merges or scores. The list is padded
// to `size`, the rows of the embedding. `settings` is tokenizer_config.json, which may add tokens.
absl::Status DescribeVocabulary(const Json& tokenizer, const Json& settings, int64_t size,
                                gguf::Metadata& metadata);

}  // namespace weft::checkpoint
