#include "kernels/host/chooser.h"

#include <algorithm>
#include <functional>

namespace weft {

ChoiceResult HostChooser::Choose(std::span<const float> logits, const ChoiceRequest& request) {
  const float largest = loops_.largest(logits.data(), std::ssize(logits));
  if (!IsFiniteLogit(largest)) return {};
  ChoiceResult result = {.finite = true};
  if (request.draw) result.chosen.token = Draw(logits, largest, *request.draw);
  if (request.token) result.chosen.token = *request.token;
  if (request.log_probabilities) Score(logits, largest, *request.log_probabilities, result);
  return result;
}

std::span<const float> HostChooser::Penalize(std::span<const float> logits, const TokenDraw& draw) {
  penalized_.assign(logits.begin(), logits.end());
  for (const auto& [token, count, bias] : draw.seen) {
    penalized_[token] = Penalized(logits[token], count, bias, draw.penalties);
  }
  for (Token token = 0; !draw.allowed.empty() && token < std::ssize(logits); ++token) {
    penalized_[token] = Masked(penalized_[token], token, draw.allowed.data());
  }
  return penalized_;
}

Token HostChooser::Draw(std::span<const float> logits, float largest, const TokenDraw& draw) {
  if (draw.changes_logits()) {
    logits = Penalize(logits, draw);
    largest = loops_.largest(logits.data(), std::ssize(logits));
  }
  if (draw.temperature == 0) {
    return static_cast<Token>(std::find(logits.begin(), logits.end(), largest) - logits.begin());
  }
  TokenWeight total = Weigh(logits, largest, draw.temperature);
  if (const Rank cut = Cut(logits, draw, total); cut > 0 || draw.min_p > 0) {
    const TokenWeight lightest = WeightOfShare(draw.min_p, kLikeliestWeight);
    total = 0;
    for (Token token = 0; token < std::ssize(logits); ++token) {
      TokenWeight& weight = weights_[token];
      if (weight < lightest || RankOf(logits[token], token) < cut) weight = 0;
      total += weight;
    }
  }
  Token token = 0;
  for (TokenWeight rest = DrawnWeight(draw.uniform, total); rest >= weights_[token]; ++token) {
    rest -= weights_[token];
  }
  return token;
}

void HostChooser::Score(std::span<const float> logits, float largest, int listed,
                        ChoiceResult& result) {
  const TokenWeight total = Weigh(logits, largest, 1);
  const auto scored = [&](Token token) {
    return ScoredToken{token, LogProbability(logits[token], largest, total)};
  };
  result.chosen = scored(result.chosen.token);
  if (listed == 0) return;
  RankHighest(logits, listed);
  for (const Rank rank : ranks_) result.likeliest.push_back(scored(TokenOf(rank)));
}

TokenWeight HostChooser::Weigh(std::span<const float> logits, float largest, float temperature) {
  weights_.resize(logits.size());
  return loops_.weigh(logits.data(), std::ssize(logits), largest, HalvingsPerLogit(temperature),
                      weights_.data());
}

// The heap has the lowest of them on top, and most logits are compared only with that.
void HostChooser::RankHighest(std::span<const float> logits, size_t count) {
  ranks_.resize(std::min(count, logits.size()));
  Token token = 0;
  for (; token < std::ssize(ranks_); ++token) ranks_[token] = RankOf(logits[token], token);
  std::ranges::make_heap(ranks_, std::greater());
  for (float lowest = LogitOf(ranks_.front()); token < std::ssize(logits); ++token) {
    if (logits[token] <= lowest) continue;
    std::ranges::pop_heap(ranks_, std::greater());
    ranks_.back() = RankOf(logits[token], token);
    std::ranges::push_heap(ranks_, std::greater());
    lowest = LogitOf(ranks_.front());
  }
  std::ranges::sort_heap(ranks_, std::greater());
}

// Rounding may leave a token lighter than one that it outranks, so it takes all down to the lowest.
void HostChooser::RankHeavierThan(std::span<const float> logits, TokenWeight light) {
  float lowest = FLT_MAX;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (weights_[token] > light) lowest = std::min(lowest, logits[token]);
  }
  ranks_.clear();
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] >= lowest) ranks_.push_back(RankOf(logits[token], token));
  }
  std::ranges::sort(ranks_, std::greater());
}

Rank HostChooser::Cut(std::span<const float> logits, const TokenDraw& draw, TokenWeight total) {
  if (draw.top_k > 0 && draw.top_k < std::ssize(logits)) {
    RankHighest(logits, draw.top_k);
    if (draw.top_p >= 1) return ranks_.back();
    total = 0;
    for (const Rank rank : ranks_) total += weights_[TokenOf(rank)];
  } else if (draw.top_p < 1) {
    // Tokens this light hold no more than what is not wanted between them, so need no sorting.
    const TokenWeight unwanted = total - WeightOfShare(draw.top_p, total);
    RankHeavierThan(logits, std::min(unwanted / logits.size(), kLikeliestWeight - 1));
  } else {
    return 0;
  }
  const TokenWeight wanted = WeightOfShare(draw.top_p, total);
  TokenWeight sum = 0;
  return *std::ranges::find_if(
      ranks_, [&](Rank rank) { return (sum += weights_[TokenOf(rank)]) >= wanted; });
}

}  // namespace weft
