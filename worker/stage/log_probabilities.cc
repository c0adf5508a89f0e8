#include "worker/stage/log_probabilities.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/token.h"

namespace weft {
namespace {

// Likeliest first, and the lower id first in a tie.
std::vector<Token> Likeliest(std::span<const float> logits, size_t count) {
  const auto likelier = [&](Token a, Token b) { return logits[a] > logits[b]; };
  std::vector<Token> best;
  for (Token token = 0; count > 0 && token < std::ssize(logits); ++token) {
    if (best.size() == count) {
      if (!likelier(token, best.back())) continue;
      best.pop_back();
    }
    best.insert(std::upper_bound(best.begin(), best.end(), token, likelier), token);
  }
  return best;
}

}  // namespace

bool AllFinite(std::span<const float> logits) {
  return std::all_of(logits.begin(), logits.end(),
                     [](float logit) { return std::isfinite(logit); });
}

void WriteLogProbabilities(std::span<const float> logits, int top, v1::TokenInfo& token) {
  const float largest = *std::max_element(logits.begin(), logits.end());
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  const double offset = largest + std::log(total);

  token.set_logprob(static_cast<float>(logits[token.id()] - offset));
  for (const Token id : Likeliest(logits, top)) {
    v1::TokenInfo& alternative = *token.add_top_logprobs();
    alternative.set_id(id);
    alternative.set_logprob(static_cast<float>(logits[id] - offset));
  }
}

}  // namespace weft
