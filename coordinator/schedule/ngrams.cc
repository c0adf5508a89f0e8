#include "coordinator/schedule/ngrams.h"

#include <algorithm>

namespace weft {

void Ngrams::Follow(std::span<const Token> tokens) {
  // After a prompt, or a time when no draft could pay, it starts from the end.
  if (std::ssize(tokens) - followed_ > kPageTokens || followed_ == 0) {
    followed_ = std::ssize(tokens) - 1;
    match_ = 0;
  }
  while (followed_ < std::ssize(tokens)) {
    if (match_ > 0) {
      const bool hit = tokens[source_++] == tokens[followed_];
      hits_[ClassOf(match_)].Count(hit);
      match_ = hit ? match_ + 1 : 0;
    }
    ++followed_;
    if (match_ < kLongMatch) Search(tokens.first(followed_));
  }
}

// Of two matches as long, the later wins.
void Ngrams::Search(std::span<const Token> tokens) {
  const auto last = tokens.rbegin();
  for (auto end = last + 1; match_ < kLongMatch; ++end) {
    end = std::find(end, tokens.rend(), *last);
    if (end == tokens.rend()) return;
    const auto start = end + std::min<int64_t>(kLongMatch, tokens.rend() - end);
    const int64_t length = std::mismatch(end, start, last).first - end;
    if (length <= match_) continue;
    match_ = length;
    source_ = tokens.rend() - end;
  }
}

int Ngrams::ClassOf(int64_t match) {
  return match >= kLongMatch ? 4 : static_cast<int>(std::min<int64_t>(match, 4)) - 1;
}

double Ngrams::Chance(int index) const {
  return match_ == 0 ? 0 : hits_[ClassOf(match_ + index)].mean();
}

// A guess that reaches the end of the tokens goes on through itself.
std::vector<Token> Ngrams::Guess(std::span<const Token> tokens, int count) const {
  const std::span<const Token> period = tokens.subspan(source_);
  std::vector<Token> guess(count);
  for (int i = 0; i < count; ++i) guess[i] = period[i % period.size()];
  return guess;
}

}  // namespace weft
