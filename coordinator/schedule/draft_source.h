#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/token.h"
#include "coordinator/schedule/request.h"
#include "weft/internal/step.pb.h"

namespace weft {

struct DraftQuestion {
  SequenceId sequence;
  // With the sequence's own settings and random numbers, a model that agrees draws the same tokens.
  internal::SlotSetup setup;
  std::vector<Token> tokens;
  int count;
};

struct DraftAnswer {
  std::vector<Token> tokens;  // At most as many as were asked for, and maybe none.
  std::optional<double> seconds_per_token;
  bool gives_up = false;  // There is no use in asking about this sequence again.
};

// A small model that guesses at the tokens of the served one.
class DraftSource {
 public:
  // It keeps the context of this many sequences.
  static constexpr int kSequences = 4;

  virtual ~DraftSource() = default;

  // Returns at once: false if it is busy. Otherwise it answers from another thread, before it is
  // destroyed.
  virtual bool Ask(DraftQuestion question, std::function<void(DraftAnswer)> answer) = 0;
};

}  // namespace weft
