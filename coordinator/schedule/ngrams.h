#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"

namespace weft {

// A running mean of whether guesses were right, which soon forgets.
class HitRate {
 public:
  constexpr HitRate(double prior) : mean_(prior) {}

  void Count(bool hit) { mean_ += ((hit ? 1 : 0) - mean_) / 10; }
  double mean() const { return mean_; }

 private:
  double mean_;
};

// Guesses that a sequence will go on as it did after the longest earlier occurrence of its last
// tokens. It scores its guess for every token, drafted or not, so backing off costs it no evidence.
class Ngrams {
 public:
  // Catches up with the sequence, which only ever grows.
  void Follow(std::span<const Token> tokens);

  // That the guess's token `index` is right, if those before it are.
  double Chance(int index) const;
  std::vector<Token> Guess(std::span<const Token> tokens, int count) const;

 private:
  static constexpr int64_t kLongMatch = 8;

  static int ClassOf(int64_t match);
  void Search(std::span<const Token> tokens);

  int64_t followed_ = 0;
  int64_t match_ = 0;   // How many of the last tokens also come just before
  int64_t source_ = 0;  // this position.
  std::array<HitRate, 5> hits_ = {0.1, 0.25, 0.4, 0.55, 0.8};  // For each class of match.
};

}  // namespace weft
