// A prompt as text, for a reply that echoes it or counts offsets from its start.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/tokenizer.h"

namespace weft {

std::string TextOfTokens(std::span<const Token> tokens, const Tokenizer& tokenizer);

// Where each token starts in the text, and last where that ends, in characters.
std::vector<uint32_t> TextOffsets(std::span<const Token> tokens, std::string_view text,
                                  const Tokenizer& tokenizer);

}  // namespace weft
