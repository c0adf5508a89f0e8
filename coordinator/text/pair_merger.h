#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/token.h"

namespace weft {

// The loop that SentencePiece and byte-level BPE share: join the best pair of neighbours, the
// leftmost of equals, until no pair joins. It takes n log n time. Reuse one to reuse its memory.
class PairMerger {
 public:
  // Bytes [begin, end) of a text.
  struct Symbol {
    uint32_t begin;
    uint32_t end;
    Token token;
  };

  struct Merge {
    float cost;  // The lowest goes first.
    Token token;
  };

  using FindMerge = absl::FunctionRef<std::optional<Merge>(const Symbol&, const Symbol&)>;

  // `symbols` are in the text's order.
  void Run(std::vector<Symbol>& symbols, FindMerge find_merge);

 private:
  struct Link {
    int32_t previous;
    int32_t next;
  };

  struct Candidate {
    Merge merge;
    int32_t left;
    uint32_t end;  // Of the right symbol. If that has moved, the candidate is stale.
  };

  std::vector<Link> links_;
  std::vector<Candidate> heap_;
};

}  // namespace weft
