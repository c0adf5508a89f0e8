// What is asked of a row of logits, and the answer. docs/kernels.md has the definition.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "kernels/choice_math.h"

namespace weft {

struct SeenToken {
  Token token;
  int32_t count;  // For the frequency and presence penalties. The repeat penalty applies at 0 too.
  float bias = 0;
};

// Penalties, biases and the mask apply first, then the temperature, top-k, top-p and min-p.
struct TokenDraw {
  float temperature = 0;  // 0 takes the likeliest token.
  int64_t top_k = 0;      // 0 keeps all.
  float top_p = 1;
  float min_p = 0;
  Penalties penalties;
  std::span<const SeenToken> seen;   // Host memory. Each token at most once, in any order.
  double uniform = 0;                // In [0, 1).
  std::span<const uint8_t> allowed;  // Host memory, as Masked reads it. Empty allows all.

  bool changes_logits() const { return !seen.empty() || !allowed.empty(); }
};

// At least one of `draw` and `token` is set.
struct ChoiceRequest {
  std::optional<TokenDraw> draw;
  std::optional<Token> token;  // The answer, whatever is drawn.
  // Asks for the answer's log-probability and for this many of the likeliest tokens, at most
  // kMostListedTokens. They are the model's own: no part of `draw` changes them.
  std::optional<int> log_probabilities;
};

struct ScoredToken {
  Token token = 0;
  float log_probability = 0;

  bool operator==(const ScoredToken&) const = default;
};

struct ChoiceResult {
  bool finite = false;  // Whether all the row's logits are. If not, nothing else is set.
  ScoredToken chosen;
  std::vector<ScoredToken> likeliest;  // In order.

  bool operator==(const ChoiceResult&) const = default;
};

}  // namespace weft
