// Attention against the reference.

#include <numbers>

#include "base/float16.h"
#include "tests/kernels/cuda/attention_harness.h"

namespace weft::testing::cuda_attention {
namespace {

constexpr double kHalfRoundoff = 0x1p-11;

// Moves each query element to where the kernel's rounding of it loses nothing. That rounding would
// be most of the tolerance, and hide a mistake in one key among hundreds.
void MakeQueriesExact(Tokens& tokens) {
  const AttentionScores& scores = tokens.scores;
  const double scale =
      scores.scale * std::numbers::log2e * (scores.soft_cap == 0 ? 1 : 2.0 / scores.soft_cap);
  for (float& x : std::span(tokens.queries.Row(0), tokens.queries.Row(tokens.count))) {
    x = static_cast<float>(Float16::FromFloat(static_cast<float>(x * scale)).ToFloat() / scale);
  }
}

// Tensor cores cut, and lose under 3 roundoffs for each term. So a score errs by that and its
// inputs' error, times the largest score, and by 8 roundoffs of the cap. Its weight errs by as
// much, relatively, and by 16 roundoffs for each page after it. That counts twice, in the numerator
// and the denominator of a mean of the values. The numerator alone has a split's sums, and weights
// in f16, which lose half a roundoff of the largest if they are subnormal.
double Tolerance(const Tokens& tokens, double input_error = 0) {
  const double score_error =
      (input_error + (3 * tokens.heads.size + 6) * kRoundoff) * tokens.LargestScore() +
      8 * kRoundoff * tokens.scores.soft_cap;
  const int pages = DivideRoundingUp(tokens.count, kPageTokens);
  const double weight_error = score_error + 16 * (pages + 1) * kRoundoff;
  const double sum_error = kHalfRoundoff + (3 * kSplitKeys + 0.5 * tokens.count) * kRoundoff;
  return (2 * weight_error + sum_error) * tokens.LargestValue();
}

::testing::AssertionResult Within(double tolerance, ConstMatrix actual, ConstMatrix expected) {
  return Near(actual, expected, [&](int64_t, int64_t) { return tolerance; });
}

// In one step, and on the Hopper path with long sequences split.
void ExpectNearReference(Tokens tokens, const Step& step) {
  MakeQueriesExact(tokens);
  const double tolerance = Tolerance(tokens);
  std::vector<Guarded> expected;
  for (const Chunk& chunk : step) expected.push_back(ReferenceOutput(tokens, chunk));
  for (const Path path : AllPaths()) {
    const Guarded output =
        Cached({path, path == Path::kHopper ? kMany : 1}, {tokens}).StoreAll().Attend(step);
    for (int i = 0, row = 0; i < std::ssize(step); row += step[i++].count) {
      EXPECT_TRUE(Within(tolerance, output.view().Rows(row, step[i].count), expected[i].view()))
          << Name(path) << ", " << step[i].count << " rows from " << step[i].first;
    }
  }
}

TEST(CudaAttentionTest, MatchesTheReferenceAtEveryHeadSize) {
  Random random(1);
  for (const int size : kHeadSizes) {
    SCOPED_TRACE(size);
    const Tokens tokens({4, 2, size}, 2 * kSplitKeys + 3, random);
    ExpectNearReference(tokens, {{0, 70}, {tokens.count - 9, 9}, {tokens.count - 1, 1}, {0, 1}});
  }
}

TEST(CudaAttentionTest, MatchesTheReferenceForEveryGrouping) {
  Random random(2);
  for (const Heads heads : {Heads{2, 2, 64}, {9, 3, 64}, {14, 2, 64}, {8, 1, 80}, {50, 1, 64}}) {
    SCOPED_TRACE(heads.queries);
    const Tokens tokens(heads, kSplitKeys + 9, random);
    ExpectNearReference(tokens, {{tokens.count - 1, 1}, {kSplitKeys - 11, 20}, {63, 2}});
  }
}

TEST(CudaAttentionTest, MatchesTheReferenceAroundEveryTileSize) {
  Random random(3);
  ExpectNearReference(Tokens({1, 1, 64}, 200, random),
                      {{60, 16}, {60, 17}, {1, 127}, {0, 128}, {64, 129}});
  ExpectNearReference(Tokens({1, 1, 256}, 70, random), {{1, 32}, {1, 33}, {0, 64}, {0, 65}});
  for (const int group : {16, 17}) ExpectNearReference(Tokens({group, 1, 64}, 9, random), {{8, 1}});
}

TEST(CudaAttentionTest, MatchesTheReferenceAroundPagesAndSplits) {
  Random random(4);
  Step step;
  for (const int length : {1, 63, 64, 65, 255, 256, 257, 512, 513}) step.push_back({length - 1, 1});
  ExpectNearReference(Tokens({2, 1, 64}, 513, random), step);
}

TEST(CudaAttentionTest, CapsScores) {
  Random random(5);
  for (const int size : {80, 256}) {
    Tokens tokens({2, 1, size}, 100, random);
    for (const AttentionScores scores : {AttentionScores{0.25F, 2}, {1, 50}, {-0.5F, 0.5F}}) {
      tokens.scores = scores;
      ExpectNearReference(tokens, {{55, 20}, {99, 1}});
    }
  }
}

TEST(CudaAttentionTest, SeesOnlyTheWindow) {
  Random random(6);
  Tokens tokens({2, 1, 64}, 2 * kSplitKeys + 70, random);
  for (const int window : {1, 5, 64, 65, 200, kSplitKeys + 1, 5000}) {
    SCOPED_TRACE(window);
    tokens.scores = {.scale = 0.125F, .soft_cap = window == 200 ? 3.0F : 0, .window = window};
    ExpectNearReference(tokens, {{kSplitKeys - 20, 100}, {511, 1}, {512, 1}, {570, 8}, {3, 1}});
  }
}

TEST(CudaAttentionTest, TakesQueriesBeyondTheRangeOfHalves) {
  Random random(7);
  Tokens tokens({2, 1, 64}, 40, random);
  FillNormal(tokens.queries.view(), random, 1e6F);
  FillNormal(tokens.keys.view(), random, 1e-6F);
  for (float& key : std::span(tokens.keys.Row(0), tokens.keys.Row(40))) {
    key = Float16::FromFloat(key).ToFloat();
  }
  // Neighbours that are far smaller, and zero.
  FillNormal(tokens.queries.view().Rows(20, 1), random, 1e-36F);
  std::fill(tokens.queries.Row(21), tokens.queries.Row(22), 0.0F);
  for (const Path path : AllPaths()) {
    EXPECT_TRUE(Within(Tolerance(tokens, kHalfRoundoff),
                       Cached({path}, {tokens}).StoreAll().Attend({{0, 40}}).view(),
                       ReferenceOutput(tokens, {0, 40}).view()));
  }
}

// Every weight is exactly 1 and every sum a whole number below 2^24, so nothing is rounded.
TEST(CudaAttentionTest, AveragesManyEqualKeysWithLargeEntries) {
  Random random(8);
  Tokens tokens({1, 1, 128}, 8192, random);
  tokens.queries.Fill(30);
  tokens.keys.Fill(30);
  tokens.values.Fill(100);
  Guarded expected(1, 128);
  expected.Fill(100);
  EXPECT_TRUE(
      SameBits(Cached({AllPaths().back(), kMany}, {tokens}).StoreAll().Attend({{8191, 1}}).view(),
               expected.view()));
}

TEST(CudaAttentionTest, FollowsScoresFarApart) {
  Random random(9);
  Tokens tokens({1, 1, 128}, 2 * kSplitKeys + 20, random);
  tokens.keys.Fill(-30);
  std::fill_n(tokens.keys.Row(kSplitKeys + 70), 128, 30.0F);
  const Chunk last = {tokens.count - 17, 17};
  for (const float query : {30.0F, 1e20F}) {
    tokens.queries.Fill(query);
    EXPECT_TRUE(SameBits(Cached({AllPaths().back()}, {tokens}).StoreAll().Attend({last}).view(),
                         ReferenceOutput(tokens, last).view()));
  }
}

// A rotated element errs by 3 roundoffs of its pair's length. That may flip a key's rounding, so
// the cache is compared with one that was given the kernel's own rotated keys.
TEST(CudaAttentionTest, RotatesInPlaceAndStoresTheResult) {
  Random random(10);
  constexpr int kRows = 5;
  const Step step = {{0, kRows}};
  for (const auto& [size, pairs] : {std::pair{64, 32}, {80, 16}, {96, 21}, {128, 64}, {256, 128}}) {
    for (const RopePairing pairing : {RopePairing::kAdjacent, RopePairing::kHalves}) {
      SCOPED_TRACE(size);
      const Tokens tokens({3, 3, size}, kRows, random);
      Guarded angles(kRows, 2 * pairs);
      for (int i = 0; i < kRows * pairs; ++i) {
        angles.Row(i / pairs)[i % pairs] = std::cos(static_cast<float>(i));
        angles.Row(i / pairs)[pairs + i % pairs] = std::sin(static_cast<float>(i));
      }
      Tokens expected = tokens;
      ReferenceOutput(expected, step[0], {pairing, angles.view()});

      Cached cached({AllPaths().back()}, {tokens});
      const OnDevice queries(cached.stream(), tokens.queries.view());
      const OnDevice keys(cached.stream(), tokens.keys.view());
      const OnDevice values(cached.stream(), tokens.values.view());
      const OnDevice device_angles(cached.stream(), angles.view());
      cached.SetBatch(step);
      cached.attention().RopeAndStore({pairing, device_angles.view()}, queries.view(), keys.view(),
                                      values.view(), cached.cache());
      const auto tolerance = [](const Guarded& input) {
        return 3 * kRoundoff * std::numbers::sqrt2 * Tokens::LargestNorm(input.view().Reshaped(1));
      };
      const Guarded rotated_keys = keys.Read();
      EXPECT_TRUE(
          Within(tolerance(tokens.queries), queries.Read().view(), expected.queries.view()));
      EXPECT_TRUE(Within(tolerance(tokens.keys), rotated_keys.view(), expected.keys.view()));

      Tokens rotated = tokens;
      std::copy(rotated_keys.Row(0), rotated_keys.Row(kRows), rotated.keys.Row(0));
      EXPECT_TRUE(SameBits(cached.Attend(step).view(),
                           Cached({}, {rotated}).StoreAll().Attend(step).view()));
    }
  }
}

TEST(CudaAttentionTest, RefusesHeadsThatItHasNoKernelFor) {
  const auto stream = OpenStream();
  cuda::PagedAttention attention(*stream, Path::kPortable);
  WorkspaceShape shape = {.rows = 1, .heads = 4, .kv_heads = 2, .head_size = 88, .pages = 1};
  EXPECT_ERROR(attention.ReserveWorkspace(shape), "head size 88: it takes 64, 80, 96, 128, 256");
  shape.head_size = 64;
  shape.kv_heads = 3;
  EXPECT_ERROR(attention.ReserveWorkspace(shape), "4 query heads cannot share 3 KV heads");
}

TEST(CudaAttentionTest, KeepsItsWorkspaceWithinItsBound) {
  const auto stream = OpenStream();
  const auto reserve = [&](int64_t rows, int heads, int64_t pages) {
    return Must(
        cuda::PagedAttention(*stream, Path::kPortable)
            .ReserveWorkspace(
                {.rows = rows, .heads = heads, .kv_heads = 1, .head_size = 64, .pages = pages}));
  };
  for (const int heads : {1, 50}) {
    constexpr int64_t kRows = 1 << 17;
    constexpr int64_t kPages = 1 << 21;
    EXPECT_LE(reserve(kRows, heads, kPages), 64 * kRows * heads + 4 * kPages + 64 * kMiB);
  }
  EXPECT_LE(reserve(64, 8, 16), 256 * kKiB);
}

TEST(CudaAttentionTest, TakesLittleMoreForATrailAndSplitsALongLatentSequence) {
  const auto stream = OpenStream();
  const auto reserve = [&](const WorkspaceShape& shape) {
    return Must(cuda::PagedAttention(*stream, Path::kPortable).ReserveWorkspace(shape));
  };
  WorkspaceShape shape = {
      .rows = 512, .heads = 64, .kv_heads = 8, .head_size = 64, .pages = 1 << 18};
  const int64_t plain = reserve(shape);
  shape.trails = true;
  EXPECT_LE(reserve(shape), plain + 64 * shape.rows + 4 * shape.pages + 32 * kKiB);

  shape = {
      .rows = 512, .heads = 64, .kv_heads = 1, .head_size = 576, .pages = 2560, .latent_size = 512};
  const int64_t partials = int64_t{640} * 64 * 4 * 512;
  EXPECT_THAT(reserve(shape),
              ::testing::AllOf(::testing::Gt(partials), ::testing::Lt(partials + kMiB)));
}

}  // namespace
}  // namespace weft::testing::cuda_attention
