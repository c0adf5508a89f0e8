#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "base/token.h"
#include "kernels/choice.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// Says how to draw one sequence's tokens. That is a function of the settings and the tokens
// observed, with no generator state, so computing a sequence again gives the same tokens.
class Sampler {
 public:
  Sampler(v1::Sampling settings, int64_t prompt_tokens, uint32_t choice = 0);

  // Call it with each of the sequence's tokens, in order.
  void Observe(Token token);
  // In place of that, if there are no penalties.
  void Skip(int64_t tokens) { position_ += tokens; }

  // For the token after those observed. It is valid until the next one is.
  TokenDraw NextDraw() const;

 private:
  v1::Sampling settings_;
  int64_t prompt_tokens_;
  uint32_t choice_;
  bool penalizes_;
  int64_t position_ = 0;
  // The tokens that have a bias and, if there are penalties, all that were observed.
  std::vector<SeenToken> seen_;
  std::unordered_map<Token, size_t> index_in_seen_;
};

}  // namespace weft
