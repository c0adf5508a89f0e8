#include "coordinator/schedule/speculation.h"

#include <numeric>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace weft::speculation_test {

using ::testing::ElementsAre;

constexpr DraftTerms kCheap = {.most_tokens = 16, .token_cost = 0.1};

std::vector<Token> Counting(int count) {
  std::vector<Token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 0);
  return tokens;
}

int64_t DraftLength(const DraftTerms& terms) {
  std::vector<Token> tokens = Counting(30);
  tokens.insert(tokens.end(), {0, 1, 2, 3, 4, 5, 6, 7});
  Speculation speculation;
  speculation.Consider(tokens, /*is_settled=*/true, terms);
  return speculation.ready();
}

TEST(Ngrams, TheLongestMatchWinsAndThenTheLatest) {
  const std::vector<Token> tokens = {1, 2, 3, 7, 1, 2, 3, 8, 2, 3, 9, 1, 2, 3};
  Ngrams ngrams;
  ngrams.Follow(tokens);
  EXPECT_THAT(ngrams.Guess(tokens, 9), ElementsAre(8, 2, 3, 9, 1, 2, 3, 8, 2));
}

TEST(Speculation, DraftsShortenAsTheyGetDearer) {
  const int64_t alone = DraftLength(kCheap);
  EXPECT_GT(alone, 3);
  EXPECT_LT(DraftLength({.most_tokens = 16, .sequences = 4, .token_cost = 0.1}), alone);
  EXPECT_EQ(DraftLength({.most_tokens = 16, .sequences = 32, .token_cost = 0.1}), 0);
  EXPECT_EQ(DraftLength({.most_tokens = 16, .token_cost = 0.1, .start_cost = 5}), 0);
  EXPECT_EQ(DraftLength({.most_tokens = 2, .token_cost = 0.1}), 2);
}

TEST(Speculation, AModelThatMissesIsAskedEverMoreSeldom) {
  Speculation speculation;
  std::vector<int> asked_at;
  for (int known = 1; known < 1000; ++known) {
    speculation.Consider(Counting(known), true, {16, 1, 0.1, 0, 0.1});
    if (speculation.asked() == 0) continue;
    asked_at.push_back(known);
    speculation.Answer({std::vector<Token>(speculation.asked(), -1)});
    speculation.Take(16);
    speculation.Judge(0);
  }
  EXPECT_LT(asked_at.size(), 20);
  EXPECT_GT(asked_at.back(), 400);
}

TEST(Speculation, AModelThatGivesUpLeavesTheNgrams) {
  const std::vector<Token> tokens = {1, 2, 3, 4, 5, 6, 1, 2, 3, 4};
  Speculation speculation;
  speculation.Consider(tokens, true, {16, 1, 0.1, 0, 0.1});
  ASSERT_GT(speculation.asked(), 0);
  speculation.Answer({.gives_up = true});
  EXPECT_EQ(speculation.Take(1)[0], 5);
  speculation.Judge(0);
  speculation.Consider(tokens, true, {16, 1, 0.1, 0, 0.1});
  EXPECT_EQ(speculation.asked(), 0);
  EXPECT_GT(speculation.ready(), 0);
}

}  // namespace weft::speculation_test
