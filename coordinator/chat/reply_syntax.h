#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "coordinator/chat/dialect.h"
#include "coordinator/grammar/token_trie.h"
#include "coordinator/text/tokenizer.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// What one request's reply may have in it besides its text. As it is made, that is nothing.
struct ReplySyntax {
  enum class Thinking { kNever, kMay, kHasBegun };

  Thinking thinking = Thinking::kNever;
  const Dialect* calls = nullptr;  // Null if it has no tools to call.
  // By tool and parameter, the names of the JSON types that its schema mentions.
  using ParameterTypes = std::map<std::string, std::set<std::string>>;
  std::map<std::string, ParameterTypes, std::less<>> tools;
  bool calls_follow_text = true;  // Otherwise the reply is either one or the other.
  bool ends_after_a_call = false;
  // The control tokens that mark thoughts and calls. Here they print their spellings.
  std::vector<grammar::Piece> markers;
};

// Control tokens that a reply in this dialect might need to print.
std::vector<grammar::Piece> MarkerTokens(const Dialect& dialect, const Tokenizer& tokenizer);

// For a request with a chat that has been checked, and has become `prompt`. The result refers to
// the dialect and the tokenizer.
ReplySyntax SyntaxOfReply(const v1::GenerateRequest& request, std::span<const Token> prompt,
                          const Dialect& dialect, std::span<const grammar::Piece> marker_tokens,
                          const Tokenizer& tokenizer);

}  // namespace weft
