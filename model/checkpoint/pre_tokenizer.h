#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "model/checkpoint/json.h"

namespace weft::checkpoint {

// What a tokenizer does to text before it merges. tokenizer.json spells the steps out; GGUF has
// only a name for them.
struct PreTokenizer {
  std::string_view name;        // tokenizer.ggml.pre
  bool sentence_piece = false;  // Otherwise byte-level.
  bool space_prefix = false;
  bool whole_words = false;  // A word that is a token is taken as one, whatever the merges say.
};

// Fails, showing the steps, unless they are exactly those of a known name.
absl::StatusOr<PreTokenizer> IdentifyPreTokenizer(const Json& tokenizer);

}  // namespace weft::checkpoint
