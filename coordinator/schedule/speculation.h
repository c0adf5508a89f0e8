// Speculative decoding. A draft is a guess at a sequence's next tokens, which one step computes
// along with its last known one. Each row is sampled as it would have been alone, and the draft is
// kept for as long as it agrees, so it changes only the time that a reply takes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/token.h"
#include "coordinator/schedule/draft_source.h"
#include "coordinator/schedule/ngrams.h"

namespace weft {

// What a draft may be, and its price. The unit of cost is the time of a step of one token.
struct DraftTerms {
  int most_tokens = 0;
  int sequences = 1;                 // That share the step.
  double token_cost = 0;             // Of each further token in it.
  double start_cost = 0;             // Of having any draft in it.
  std::optional<double> model_cost;  // Of each token from the draft model, if that may be asked.
};

// One sequence's drafts: from where, and how long they are worth making.
class Speculation {
 public:
  // Call it after each of the sequence's results. `is_settled` if no more of them are on their way.
  void Consider(std::span<const Token> tokens, bool is_settled, const DraftTerms& terms);

  // A draft can follow only a token that is known, so the sequence should not run ahead of that.
  bool holds_back() const { return state_ != State::kNone; }
  // It can take no step, until the model has answered or the draft has been judged.
  bool waits() const { return state_ == State::kAsking || state_ == State::kVerifying; }

  // How many tokens the model is being asked for.
  int asked() const { return state_ == State::kAsking ? asked_ : 0; }
  void Answer(DraftAnswer answer);

  int64_t ready() const { return state_ == State::kReady ? std::ssize(draft_) : 0; }
  // For the step that is being planned. The rest of the draft is dropped.
  std::span<const Token> Take(int64_t most);
  std::span<const Token> verifying() const { return draft_; }
  void Judge(int accepted);
  // Its step is lost.
  void Abandon();

 private:
  enum class State { kNone, kExpecting, kAsking, kReady, kVerifying };

  static constexpr double kModelPrior = 0.7;
  static constexpr int64_t kFirstRest = 16;

  int WorthAsking(int64_t position, const DraftTerms& terms);

  State state_ = State::kNone;
  std::vector<Token> draft_;
  Ngrams ngrams_;
  int asked_ = 0;  // Or 0 if the draft is not the model's.
  bool may_ask_ = true;
  HitRate model_hits_ = kModelPrior;
  // A model that does not pay gets another try at this position, and ever more seldom.
  std::optional<int64_t> retry_at_;
  int64_t rest_ = kFirstRest;
};

}  // namespace weft
