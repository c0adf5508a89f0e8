#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "coordinator/grammar/automaton.h"
#include "coordinator/grammar/token_trie.h"

namespace weft::grammar {

// Says which tokens may come next in each of a request's choices. They share what it has worked
// out. Not thread-safe.
class Constraint {
 public:
  // What these point to must outlive the constraint.
  struct Tokens {
    int vocabulary;
    const TokenTrie* text;
    std::vector<Piece> markers;  // Control tokens that stand for these bytes in this reply.
    std::span<const Token> ends;
  };

  // Null once nothing more can follow.
  using Mask = std::shared_ptr<const std::string>;

  Constraint(Grammar grammar, Rule root, Tokens tokens, int choices);

  // `bytes` are those of a token that the choice's last mask permits, or none for its first mask.
  absl::StatusOr<Mask> After(int choice, std::string_view bytes);

 private:
  std::string MaskAt(Automaton::State state);

  Automaton automaton_;
  const Tokens tokens_;
  const TokenTrie markers_;
  std::vector<Automaton::Places> positions_;  // By choice.
  absl::flat_hash_map<Automaton::State, Mask> masks_;
};

}  // namespace weft::grammar
