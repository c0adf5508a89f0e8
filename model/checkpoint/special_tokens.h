#pragma once

#include <string>

#include "absl/status/status.h"
#include "model/checkpoint/json.h"
#include "model/gguf/metadata.h"

namespace weft::checkpoint {

// Writes the ids of the start, end, padding and unknown tokens, and whether a text gets the first
// two. `metadata` already has the vocabulary; `settings` is tokenizer_config.json.
absl::Status DescribeSpecialTokens(const std::string& folder, const Json& tokenizer,
                                   const Json& settings, gguf::Metadata& metadata);

}  // namespace weft::checkpoint
