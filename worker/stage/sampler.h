#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/token.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// Chooses one sequence's tokens. Its choice is a function of the settings, the tokens observed and
// the logits, with no generator state, so computing a sequence again gives the same tokens.
class Sampler {
 public:
  struct Candidate {
    Token token;
    float weight;  // Its probability over the likeliest token's.
  };

  Sampler(v1::Sampling settings, int64_t prompt_tokens);

  // Call it with each of the sequence's tokens, in order.
  void Observe(Token token);

  // The token after those observed. `logits` are finite, and penalties are written into them.
  // `candidates` is scratch.
  Token Sample(std::span<float> logits, std::vector<Candidate>& candidates) const;

 private:
  void Penalize(std::span<float> logits) const;

  v1::Sampling settings_;
  int64_t prompt_tokens_;
  bool penalizes_;
  int64_t position_ = 0;
  // Every token observed, and how often it is in the reply. Kept only if there are penalties.
  std::unordered_map<Token, int32_t> reply_counts_;
};

}  // namespace weft
