#include <random>

#include "base/status.h"
#include "coordinator/grammar/constraint.h"
#include "coordinator/grammar/json_schema.h"
#include "nlohmann/json.hpp"
#include "tests/fuzz/targets.h"

namespace weft::fuzz {

// A random walk through the schema's masks never meets a dead end, and what it finishes is JSON.
void Schema(std::string_view input) {
  grammar::Grammar rules;
  grammar::JsonGrammar json(rules);
  const absl::StatusOr<grammar::Rule> root = CompileSchema(json, input);
  if (!root.ok()) return;
  const int vocabulary = Model().spec().vocabulary;
  grammar::Constraint constraint(std::move(rules), *root, {vocabulary, &Model().token_trie()}, 1);
  std::minstd_rand random(input.size());
  std::string text;
  for (std::string_view piece; text.size() < 64; text += piece) {
    const absl::StatusOr<grammar::Constraint::Mask> mask = constraint.After(0, piece);
    if (!mask.ok())
      return WEFT_CHECK(Message(mask.status()).find("ambiguous") != std::string::npos);
    if (*mask == nullptr) return WEFT_CHECK(nlohmann::json::accept(text));
    auto token = static_cast<Token>(random() % vocabulary);
    while (((**mask)[token / 8] >> token % 8 & 1) == 0) token = (token + 1) % vocabulary;
    piece = Model().tokenizer().Piece(token);
  }
}

}  // namespace weft::fuzz
