#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "kernels/host/chooser.h"
#include "tests/kernels/harness.h"

namespace weft::testing::choice_test {

std::vector<float> NormalLogits(int count, float deviation, Random& random) {
  std::vector<float> logits(count);
  FillNormal({logits.data(), 1, count}, random, deviation);
  return logits;
}

std::vector<Token> ByLikelihood(const std::vector<float>& logits) {
  std::vector<Token> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, [&](Token a, Token b) { return logits[a] > logits[b]; });
  return tokens;
}

// Each token's probability of being drawn, by sorting and in f64.
std::vector<double> Probabilities(const std::vector<float>& logits, const TokenDraw& draw) {
  std::vector<Token> order = ByLikelihood(logits);
  const double largest = logits[order.front()];
  const auto weight = [&](Token token) {
    return std::exp((logits[token] - largest) / draw.temperature);
  };
  if (draw.top_k > 0) order.resize(std::min<size_t>(draw.top_k, order.size()));
  double unmet = 0;
  for (const Token token : order) unmet += draw.top_p * weight(token);
  std::vector<double> kept(logits.size());
  for (const Token token : order) {
    if ((unmet > 0 || draw.top_p == 1) && weight(token) >= draw.min_p) kept[token] = weight(token);
    unmet -= weight(token);
  }
  const double total = std::accumulate(kept.begin(), kept.end(), 0.0);
  for (double& probability : kept) probability /= total;
  return kept;
}

TEST(Choice, WeightsAreAsPreciseAsStated) {
  EXPECT_EQ(WeightAfter(0), kLikeliestWeight);
  for (float halvings = 0; halvings < 70; halvings += 0.00037F) {
    const double exact = std::exp2(kTokenWeightBits - static_cast<double>(halvings));
    ASSERT_NEAR(WeightAfter(halvings), exact, exact * 0x1p-21 + 1) << halvings;
  }
  EXPECT_EQ(WeightAfter(std::numeric_limits<float>::infinity()), 0);
}

TEST(Choice, RanksOrderLogitsAndThenLowerIds) {
  const float ascending[] = {-FLT_MAX, -1, -FLT_TRUE_MIN, 0, FLT_TRUE_MIN, 1, FLT_MAX};
  Rank previous = 0;
  for (const float logit : ascending) {
    for (const Token token : {262143, 1, 0}) {
      const Rank rank = RankOf(logit, token);
      EXPECT_GT(rank, std::exchange(previous, rank));
      EXPECT_EQ(TokenOf(rank), token);
      EXPECT_EQ(LogitOf(rank), logit);
    }
  }
  EXPECT_EQ(RankOf(-0.F, 5), RankOf(0, 5));
}

// The middle of a token's share of [0, 1) draws it, unless rounding could be as wide as the share.
TEST(Choice, EveryKeptTokenHasItsShareInIdOrder) {
  Random random(1);
  std::vector<float> logits = NormalLogits(301, 2, random);
  for (int i = 0; i < 301; i += 2) logits[i] = std::round(logits[i]);
  HostChooser chooser;
  for (TokenDraw draw : {TokenDraw{.temperature = 1},
                         {.temperature = 3, .top_k = 40},
                         {.temperature = 2, .top_k = 5000, .top_p = 0.9F},
                         {.temperature = 0.8F, .top_k = 30, .top_p = 0.7F},
                         {.temperature = 1e30F, .top_k = 7},
                         {.temperature = 2, .top_p = 0.95F, .min_p = 0.1F}}) {
    const std::vector<double> probabilities = Probabilities(logits, draw);
    double before = 0;
    for (Token token = 0; token < std::ssize(logits); before += probabilities[token++]) {
      if (probabilities[token] < 1e-5) continue;
      draw.uniform = before + probabilities[token] / 2;
      ASSERT_EQ(chooser.Choose(logits, {.draw = draw}).chosen.token, token) << draw.temperature;
    }
  }
}

TEST(Choice, TheEndsOfTheUniformRangeDrawKeptTokens) {
  const std::vector<float> logits = {-100, 1, 1, 1, 1, -100};
  const auto drawn = [&](float top_p, double uniform) {
    const TokenDraw draw = {.temperature = 1, .top_p = top_p, .uniform = uniform};
    return HostChooser().Choose(logits, {.draw = draw}).chosen.token;
  };
  EXPECT_EQ(drawn(1, 0), 1);
  EXPECT_EQ(drawn(1, 1 - 0x1p-53), 4);
  EXPECT_EQ(drawn(0.5, 1 - 0x1p-53), 2);
}

TEST(Choice, LogProbabilitiesAreTheModelsOwn) {
  Random random(2);
  const std::vector<float> logits = NormalLogits(5000, 3, random);
  const std::vector<Token> order = ByLikelihood(logits);
  const std::vector<double> probabilities = Probabilities(logits, {.temperature = 1});
  const SeenToken seen[] = {{order[0], 100}};
  const ChoiceResult result = HostChooser().Choose(
      logits,
      {.draw = TokenDraw{.penalties = {.frequency = 2}, .seen = seen}, .log_probabilities = 20});

  ASSERT_EQ(result.likeliest.size(), 20);
  EXPECT_EQ(result.chosen, result.likeliest[1]);
  for (int i = 0; i < 20; ++i) {
    // A weight's exponent is rounded three times, and on average is at most the entropy.
    const double exact = std::log(probabilities[order[i]]);
    EXPECT_EQ(result.likeliest[i].token, order[i]);
    EXPECT_NEAR(result.likeliest[i].log_probability, exact,
                0x1p-21 + kRoundoff * (3 * std::log(5000) - exact));
  }
}

TEST(Choice, ABiasAddsWithoutAPenaltyAndNothingRevivesAMaskedToken) {
  const std::vector<float> logits = {1, 9, 2, 3, 0, 0, 0, 0, 8};
  const auto drawn = [&](const TokenDraw& draw) {
    return HostChooser().Choose(logits, {.draw = draw}).chosen.token;
  };
  const SeenToken biased[] = {{2, kUnseen, 7.5F}};
  EXPECT_EQ(drawn({.penalties = {.repeat = 2}, .seen = biased}), 2);
  const uint8_t first_and_fourth[] = {0b1001, 0};
  EXPECT_EQ(drawn({.seen = biased, .allowed = first_and_fourth}), 3);
  for (const double uniform : {0.0, 0.4, 0.6, 1 - 0x1p-53}) {
    EXPECT_EQ(drawn({.temperature = FLT_MAX, .uniform = uniform, .allowed = first_and_fourth}),
              uniform < 0.5 ? 0 : 3);
  }
}

TEST(Choice, AGivenTokenIsTheAnswerAndAShortRowIsListedWhole) {
  const std::vector<float> logits = {0, 1, 1};
  const ChoiceResult result =
      HostChooser().Choose(logits, {.draw = TokenDraw(), .token = 0, .log_probabilities = 20});
  ASSERT_EQ(result.likeliest.size(), 3);
  EXPECT_EQ(result.likeliest[0].token, 1);
  EXPECT_EQ(result.likeliest[1].token, 2);
  EXPECT_EQ(result.chosen, result.likeliest[2]);
}

TEST(Choice, EveryInstructionSetGivesTheReferencesAnswers) {
  Random random(3);
  Guarded logits(6, 1003, random, 8);
  logits.Row(4)[1002] = -NAN;
  logits.Row(5)[9] = INFINITY;
  std::vector<ChoiceRequest> requests;
  for (const float temperature : {0.F, 1e-40F, 0.7F, 1e30F, 1.F, 1.F}) {
    requests.push_back(
        {.draw = TokenDraw{.temperature = temperature, .uniform = 0.9}, .log_probabilities = 3});
  }
  const std::vector<ChoiceResult> expected = Must(Reference()->Choose(logits.view(), requests));
  EXPECT_FALSE(expected[4].finite || expected[5].finite);
  EXPECT_EQ(Must(Cpu()->Choose(logits.view(), requests)), expected);
  EXPECT_EQ(Must(PortableCpu()->Choose(logits.view(), requests)), expected);
}

TEST(Choice, ANonFiniteRowSpoilsOnlyItself) {
  const float logits[] = {0, NAN, 1, 2, -INFINITY, 0, INFINITY, 0};
  const std::vector<ChoiceRequest> requests(4, {.draw = TokenDraw()});
  EXPECT_EQ(Must(Reference()->Choose({logits, 4, 2}, requests)),
            (std::vector<ChoiceResult>{{}, {.finite = true, .chosen = {1}}, {}, {}}));
}

}  // namespace weft::testing::choice_test
