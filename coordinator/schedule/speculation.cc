#include "coordinator/schedule/speculation.h"

#include <algorithm>

namespace weft {
namespace {

// Both the costs and the chances are estimates.
constexpr double kLeastGain = 1.05;
constexpr int kTokensOfARetry = 2;
constexpr auto kSure = [](int) { return 1; };

// A draft grows while its next token adds to the step's tokens at a higher rate than it has so far.
// In a step of many sequences, where a token costs as much as it brings, not even a sure one does.
template <typename Chance>
int WorthDrafting(const DraftTerms& terms, double token_cost, Chance chance) {
  double tokens = terms.sequences;
  double time = 1 + terms.token_cost * (terms.sequences - 1);
  const double plain_rate = tokens / time;
  double reached = 1;
  int count = 0;
  for (; count < terms.most_tokens; ++count) {
    reached *= chance(count);
    if (reached / token_cost <= tokens / time) break;
    tokens += reached * terms.sequences;
    time += token_cost * terms.sequences;
  }
  return tokens / (time + terms.start_cost) > kLeastGain * plain_rate ? count : 0;
}

}  // namespace

void Speculation::Consider(std::span<const Token> tokens, bool is_settled,
                           const DraftTerms& terms) {
  state_ = State::kNone;
  asked_ = 0;
  if (WorthDrafting(terms, terms.token_cost, kSure) == 0) return;
  ngrams_.Follow(tokens);
  // They are free, so they go before the model's unless they are less likely.
  const int guessed =
      WorthDrafting(terms, terms.token_cost, [&](int i) { return ngrams_.Chance(i); });
  if (guessed == 0 || ngrams_.Chance(0) < model_hits_.mean()) {
    asked_ = WorthAsking(std::ssize(tokens), terms);
  }
  if (guessed == 0 && asked_ == 0) return;
  state_ = !is_settled ? State::kExpecting : asked_ > 0 ? State::kAsking : State::kReady;
  if (is_settled) draft_ = ngrams_.Guess(tokens, guessed);
}

int Speculation::WorthAsking(int64_t position, const DraftTerms& terms) {
  if (!terms.model_cost || !may_ask_) return 0;
  const int count = WorthDrafting(terms, terms.token_cost + *terms.model_cost,
                                  [&](int) { return model_hits_.mean(); });
  if (count > 0) return count;
  // Nor is there a retry, unless it could pay by being always right and twice as fast.
  if (WorthDrafting(terms, terms.token_cost + *terms.model_cost / 2, kSure) == 0) return 0;
  if (!retry_at_) retry_at_ = position + rest_;
  return position >= *retry_at_ ? std::min(terms.most_tokens, kTokensOfARetry) : 0;
}

// Without tokens, it leaves the n-grams' draft.
void Speculation::Answer(DraftAnswer answer) {
  state_ = State::kReady;
  may_ask_ = !answer.gives_up;
  if (answer.tokens.empty()) {
    asked_ = 0;
  } else {
    draft_ = std::move(answer.tokens);
  }
}

std::span<const Token> Speculation::Take(int64_t most) {
  draft_.resize(std::min(ready(), most));
  state_ = draft_.empty() ? State::kNone : State::kVerifying;
  return draft_;
}

void Speculation::Judge(int accepted) {
  if (asked_ > 0) {
    const bool is_all = accepted == std::ssize(draft_);
    for (int i = 0; i < accepted; ++i) model_hits_.Count(true);
    if (!is_all) model_hits_.Count(false);
    const bool was_retry = std::exchange(retry_at_, std::nullopt).has_value();
    if (was_retry && is_all) model_hits_ = kModelPrior;
    rest_ = was_retry ? 2 * rest_ : is_all ? kFirstRest : rest_;
  }
  Abandon();
}

void Speculation::Abandon() {
  if (state_ == State::kVerifying) state_ = State::kNone;
}

}  // namespace weft
