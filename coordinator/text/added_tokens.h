#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/token.h"
#include "coordinator/text/marked_text.h"
#include "coordinator/text/vocabulary.h"

namespace weft {

// Finds the control and user-defined tokens, which are cut out of a text before the rest is split
// into subwords. Immutable.
class AddedTokens {
 public:
  struct Match {
    size_t begin;
    size_t end;
    Token token;
  };

  explicit AddedTokens(const Vocabulary& vocabulary);

  // The first match from `offset` on, and the longest that starts there. A control token matches
  // only where every byte of its spelling is trusted.
  std::optional<Match> Find(const MarkedText& text, size_t offset) const;

 private:
  struct Node {
    std::optional<Token> token;
    bool is_control = false;
  };

  // A trie of the spellings. Node 0 is the root, and an edge's key is its parent * 256 + its byte.
  std::vector<Node> nodes_{1};
  absl::flat_hash_map<size_t, size_t> edges_;
  std::array<bool, 256> is_first_byte_{};
};

}  // namespace weft
