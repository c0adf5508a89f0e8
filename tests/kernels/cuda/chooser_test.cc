// The device must give the host's answers bit for bit. tests/kernels/choice_test.cc checks those.
#include "kernels/cuda/sampling/chooser.h"

#include <cmath>

#include "base/units.h"
#include "kernels/cuda/sampling/choice_kernels.h"
#include "tests/kernels/cuda/harness.h"

namespace weft {

void PrintTo(const ScoredToken& scored, std::ostream* out) {
  *out << scored.token << " at " << scored.log_probability;
}

namespace testing::chooser_test {

using Requests = std::vector<ChoiceRequest>;

constexpr double kLastUniform = 1 - 0x1p-53;

// One chooser answers every call, so each finds what the one before left in the workspace.
class ChooserTest : public ::testing::Test {
 protected:
  ChooserTest() {
    for (const cuda::Path path : Paths(*stream_)) {
      choosers_.push_back(std::make_unique<cuda::Chooser>(*stream_, path));
    }
  }

  void Reserve(int rows, int vocabulary) {
    for (const auto& chooser : choosers_) {
      Must(chooser->ReserveWorkspace({.rows = rows, .vocabulary = vocabulary}));
    }
  }

  void ExpectTheHostsAnswers(const Guarded& logits, const Requests& requests) {
    ASSERT_EQ(std::ssize(requests), logits.view().rows);
    const std::vector<ChoiceResult> expected = Must(Reference()->Choose(logits.view(), requests));
    const OnDevice on_device(*stream_, logits.view());
    for (const auto& chooser : choosers_) {
      const std::vector<ChoiceResult> actual = Must(chooser->Choose(on_device.view(), requests));
      for (size_t row = 0; row < requests.size(); ++row) {
        SCOPED_TRACE(fmt::format("row {}, vocabulary {}", row, logits.view().columns));
        EXPECT_EQ(actual[row].finite, expected[row].finite);
        EXPECT_EQ(actual[row].chosen, expected[row].chosen);
        EXPECT_EQ(actual[row].likeliest, expected[row].likeliest);
      }
    }
  }

  // Every kernel has work among these, and none in some. The ends of the uniform range show the
  // first and the last token that is kept.
  Requests Assorted(int vocabulary, float temperature = 0.8F) {
    const auto draw = [&](int64_t top_k, float top_p, float min_p, double uniform) {
      return TokenDraw{temperature, top_k, top_p, min_p, {}, {}, uniform};
    };
    return {{.draw = TokenDraw()},
            {.draw = draw(0, 1, 0, Uniform()), .log_probabilities = 0},
            {.draw = draw(40, 1, 0, kLastUniform)},
            {.draw = draw(0, 0.9F, 0, Uniform())},
            {.draw = draw(vocabulary / 2, 0.7F, 0, kLastUniform)},
            {.draw = draw(vocabulary, 1, 0.05F, 0)},
            {.draw = draw(1, 1e-30F, 1, Uniform()), .token = vocabulary / 3},
            {.token = vocabulary - 1, .log_probabilities = 20}};
  }

  double Uniform() { return std::uniform_real_distribution<double>()(random_); }

  Random random_{1};
  std::unique_ptr<cuda::Stream> stream_ = OpenStream();
  std::vector<std::unique_ptr<cuda::Chooser>> choosers_;
};

// Rows of an odd length start at every alignment.
TEST_F(ChooserTest, VocabulariesAroundASlice) {
  Reserve(8, 4099);
  for (const int vocabulary : {1, 7, 2045, 2047, 2048, 4099}) {
    ExpectTheHostsAnswers(Guarded(8, vocabulary, random_, 3), Assorted(vocabulary));
  }
}

TEST_F(ChooserTest, TheLargestVocabularyInUse) {
  constexpr int kVocabulary = 262'144;
  Reserve(1, kVocabulary);
  Guarded logits(1, kVocabulary, random_, 2);
  logits.Row(0)[kVocabulary - 1] = 10;
  ExpectTheHostsAnswers(logits, {{.draw = TokenDraw(), .log_probabilities = 0}});
  ExpectTheHostsAnswers(logits, {{.draw = TokenDraw{1, 0, 0.9F, 0, {}, {}, 0.8}}});
}

// Equal logits take a search through its last two digits, and fill a bin with a whole slice.
TEST_F(ChooserTest, TiesGoToTheLowerId) {
  Reserve(8, 4200);
  Guarded logits(8, 4200, random_);
  std::for_each(logits.Row(0), logits.Row(8), [](float& x) { x = std::min(std::round(x), 0.F); });
  ExpectTheHostsAnswers(logits, Assorted(4200));
  logits.Fill(-3);
  ExpectTheHostsAnswers(logits, Assorted(4200));
}

// Nearly flat weights, so that a token too many or too few moves most draws.
TEST_F(ChooserTest, CutsFallBetweenTheSameTokens) {
  Reserve(kMostChoiceRows, 300);
  Guarded logits(kMostChoiceRows, 300, random_, 1e-4F);
  std::for_each(logits.Row(0), logits.Row(kMostChoiceRows / 2), [](float& x) { x += 20; });
  Requests requests;
  for (int row = 0; row < kMostChoiceRows; ++row) {
    const float top_p = row % 3 == 0 ? 1 : static_cast<float>(Uniform());
    requests.push_back({.draw = TokenDraw{1, row % 3 == 1 ? 0 : 9 * row + 2, top_p, 0, {}, {}, 0.9},
                        .log_probabilities = row % (kMostListedTokens + 1)});
  }
  ExpectTheHostsAnswers(logits, requests);
}

// The first row's top-p keeps all that top-k did, which ends among many nearly equal tokens. The
// second's ends among tokens that each weigh under a millionth of the best.
TEST_F(ChooserTest, TopPEndsInTheTail) {
  Reserve(2, 300);
  Guarded logits(2, 300, random_, 1e-3F);
  std::for_each(logits.Row(0), logits.Row(2), [](float& x) { x += 1.1F; });
  logits.Row(0)[0] = 2;
  logits.Row(1)[0] = 16;
  ExpectTheHostsAnswers(logits, {{.draw = TokenDraw{1, 2, 0.99F, 0, {}, {}, kLastUniform}},
                                 {.draw = TokenDraw{1, 0, 0.99995F, 0, {}, {}, 0.99997}}});
}

TEST_F(ChooserTest, ExtremeTemperaturesAndLogits) {
  Reserve(8, 100);
  for (const float deviation : {1e-42F, 1.F, 5e37F}) {
    Guarded logits(8, 100, random_, deviation);
    for (int row = 0; row < 8; ++row) logits.Row(row)[row] = -FLT_MAX;
    for (const float temperature : {1e-44F, FLT_MAX}) {
      ExpectTheHostsAnswers(logits, Assorted(100, temperature));
    }
  }
}

TEST_F(ChooserTest, ANonFiniteRowSpoilsOnlyItself) {
  Reserve(8, 2100);
  for (const int parity : {0, 1}) {
    Guarded logits(8, 2100, random_);
    const float bad[] = {NAN, INFINITY, -INFINITY, -NAN};
    for (int i = 0; i < 4; ++i) logits.Row(2 * i + parity)[i % 2 == 0 ? i : 2099] = bad[i];
    Requests requests = Assorted(2100);
    const SeenToken seen[] = {{2099, 1}};
    for (const int row : {2, 3}) requests[row].draw->seen = seen;
    ExpectTheHostsAnswers(logits, requests);
  }
}

TEST_F(ChooserTest, PenaltiesChangeTheDrawAndNotTheScores) {
  constexpr int kVocabulary = 501;
  Reserve(8, kVocabulary);
  std::vector<SeenToken> seen;
  for (Token token = kVocabulary - 1; token >= 0; token -= 2) seen.push_back({token, token % 3});
  Requests requests = Assorted(kVocabulary);
  const Penalties penalties[] = {{1.5F, 0, 0}, {0.5F, 1, 0}, {1, -2, -2}, {1e-40F}, {1e38F, 0, 2}};
  for (int i = 0; i < 5; ++i) {
    ChoiceRequest& request = requests[i < 3 ? i + 1 : i + 2];
    request.draw->penalties = penalties[i];
    request.draw->seen = seen;
    request.log_probabilities = 2;
  }
  ExpectTheHostsAnswers(Guarded(8, kVocabulary, random_, 3), requests);
  // The workspace still holds the longer lists.
  requests[1].draw->seen = std::span(seen).first(1);
  ExpectTheHostsAnswers(Guarded(2, kVocabulary, random_, 3), {requests[0], requests[1]});
}

TEST_F(ChooserTest, BiasesAndMasksChangeTheDraw) {
  constexpr int kVocabulary = 2501;
  Reserve(8, kVocabulary);
  const SeenToken seen[] = {{5, kUnseen, 4}, {2500, 1, 6}, {77, kUnseen, -100}};
  std::vector masks(7, std::vector<uint8_t>(DivideRoundingUp(kVocabulary, 8)));
  Requests requests = Assorted(kVocabulary);
  for (int i = 0; i < 7; ++i) {
    for (uint8_t& byte : masks[i]) byte = i % 2 == 0 ? random_() : 0;
    masks[i].back() |= 1 << 4;
    if (i != 5) requests[i].draw->allowed = masks[i];
    if (i % 3 != 0) requests[i].draw->seen = seen;
  }
  requests[7].log_probabilities = kMostListedTokens;
  ExpectTheHostsAnswers(Guarded(8, kVocabulary, random_, 3), requests);
}

TEST_F(ChooserTest, MorePenaltiesThanOneLaunchTakes) {
  constexpr int kVocabulary = 33'001;
  Reserve(2, kVocabulary);
  std::vector<SeenToken> seen(kVocabulary);
  for (Token token = 0; token < kVocabulary; ++token) seen[token] = {token, token % 50};
  const ChoiceRequest request = {.draw = TokenDraw{1, 0, 1, 0, {1, 0.5F}, seen, 0.5}};
  ExpectTheHostsAnswers(Guarded(2, kVocabulary, random_), {request, request});
}

TEST_F(ChooserTest, TheWorkspaceIsBoundedAndAHugeVocabularyIsRefused) {
  cuda::Chooser& chooser = *choosers_.front();
  EXPECT_LE(Must(chooser.ReserveWorkspace({.rows = 512, .vocabulary = 4096})),
            kMostChoiceRows * 4096 * sizeof(float) + 5 * kMiB / 2);
  EXPECT_ERROR(chooser.ReserveWorkspace({.rows = 1, .vocabulary = cuda::kMostVocabulary + 1}),
               "a vocabulary of at most 524285, not 524286");
}

}  // namespace testing::chooser_test
}  // namespace weft
