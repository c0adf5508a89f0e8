#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/chat/dialect.h"
#include "coordinator/grammar/token_trie.h"
#include "coordinator/text/tokenizer.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// How many are looked at for one parameter, because references may go in circles.
inline constexpr int kMostSchemas = 64;

const Dialect& PlainText();

// What one request's reply may have in it besides its text. As it is made, that is nothing.
struct ReplySyntax {
  enum class Thinking { kNever, kMay, kHasBegun };

  struct Tool {
    // By parameter, the names of the JSON types that its schema mentions.
    std::map<std::string, std::set<std::string>> types;
    bool is_enforced = false;  // A grammar holds its arguments to the schema.
  };

  const Dialect* dialect = &PlainText();
  Thinking thinking = Thinking::kNever;
  std::map<std::string, Tool, std::less<>> tools;  // Those that it may call.
  bool calls_end_thoughts = false;
  std::string_view call_start;
  bool has_schema = false;  // The reply is then either JSON or calls.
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
