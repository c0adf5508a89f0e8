#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "coordinator/grammar/automaton.h"

namespace weft::grammar {

struct Piece {
  std::string_view bytes;
  Token token;
};

// Token t is bit t % 8 of byte t / 8.
inline void Permit(Token token, std::string& mask) {
  mask[token / 8] = static_cast<char>(mask[token / 8] | 1 << token % 8);
}

// Tokens by their bytes, so that one rejected byte rules out all the tokens that go on from it.
// Immutable. It keeps no reference to the pieces.
class TokenTrie {
 public:
  // Tokens without bytes are left out.
  explicit TokenTrie(std::vector<Piece> pieces);

  // Permits each token whose bytes the automaton takes in that state.
  void PermitAccepted(Automaton& automaton, Automaton::State state, std::string& mask) const;

 private:
  struct Node {
    uint8_t byte;
    int32_t depth;
    int32_t end = 0;  // Of its descendants, which follow it.
    Token token = -1;
  };

  std::vector<Node> nodes_;
  size_t longest_ = 0;
};

}  // namespace weft::grammar
