// Sinks, caches that trail, and latent heads.

#include "tests/kernels/contract/attender.h"

namespace weft::testing::contract::attention {
namespace {

constexpr KvType kKvTypes[] = {KvType::kF16, KvType::kQ8_0, KvType::kQ4_0};

AttentionCase Latent(int heads, int latent_size, int count, Random& random) {
  return {{heads, 1, 64 + latent_size}, latent_size, count, random};
}

// The outputs of the last `rows`, in one step.
Guarded Last(const MakeBackend& make, const AttentionCase& layer, int rows) {
  return Attender(make, layer, std::max(rows, 128)).SkipTo(layer.count - rows).Step({{rows}});
}

// The roundings of a query's elements are independent, and six deviations of their sum are allowed.
// A score also errs by a roundoff a term, and its weight by as much, relatively. That counts in the
// numerator and the denominator of a mean of the values, whose weights and sums are rounded too.
double Tolerance(const AttentionCase& layer) {
  const double rounding = UnderTest().operand_roundoff;
  const int size = layer.heads.size;
  const double score_error =
      (6 * rounding / std::sqrt(3 * size) + size * kRoundoff) * layer.LargestScore() +
      8 * kRoundoff * layer.scores.soft_cap;
  const Guarded& values = layer.latent_size > 0 ? layer.keys : layer.values;
  return (2 * score_error + rounding + 3 * layer.count * kRoundoff) *
         Tokens::LargestNorm(values.view().Reshaped(1));
}

void ExpectNearTheReference(const AttentionCase& layer, int rows) {
  EXPECT_TRUE(Within(Tolerance(layer), Last(FirstVariant(), layer, rows).view(),
                     Last(MakeReferenceBackend, layer, rows).view()));
}

// The last rows, in one step and in these.
void ExpectSameBitsInChunks(const AttentionCase& layer, const std::vector<int>& chunks) {
  const int rows = std::reduce(chunks.begin(), chunks.end());
  const Guarded whole = Last(FirstVariant(), layer, rows);
  for (const MakeBackend& make : UnderTest().variants) {
    Attender attender(make, layer, 100);
    attender.SkipTo(layer.count - rows);
    int done = 0;
    for (const int chunk : chunks) {
      EXPECT_TRUE(SameBits(attender.Step({{chunk}}).view(), whole.view().Rows(done, chunk)))
          << done;
      done += chunk;
    }
  }
}

// All scores are 0, so the weights are 1 and the sink's is its exponential.
TEST(ContractSinks, TakeTheirShareFromEachHead) {
  Random random(1);
  AttentionCase layer({4, 2, 64}, 0, 300, random);
  layer.queries.Fill(0);
  layer.values.Fill(3);
  layer.sinks = {-200, 0.5F, 7, 200};
  for (const MakeBackend& make : BothKinds()) {
    for (const int rows : {1, 10}) {
      Guarded expected(int64_t{4} * rows, 64);
      for (int i = 0; i < 4 * rows; ++i) {
        const int keys = 301 - rows + i / 4;
        std::fill_n(expected.Row(i), 64, 3 * keys / (keys + std::exp(double{layer.sinks[i % 4]})));
      }
      EXPECT_TRUE(
          Within(3 * 16 * kRoundoff, Last(make, layer, rows).view().Reshaped(64), expected.view()));
    }
  }
}

TEST(ContractSinks, MatchTheReferenceAndKeepTheirBitsInAnyChunks) {
  Random random(2);
  AttentionCase layer({6, 2, 64}, 0, 330, random);
  layer.sinks = {6, -1, 4, 9, 5, 7};
  for (const int window : {0, 128}) {
    layer.scores.window = window;
    layer.scores.soft_cap = window > 0 ? 3 : 0;
    ExpectNearTheReference(layer, 19);
    ExpectSameBitsInChunks(layer, {1, 3, 14, 1});
  }
}

TEST(ContractTrail, GivesTheBitsOfAWholeCacheAndReadsNoStalePage) {
  Random random(3);
  for (const auto& [type, latent_size] :
       {std::pair{KvType::kF16, 0}, {KvType::kQ8_0, 0}, {KvType::kF16, 128}}) {
    AttentionCase layer({2, 1, 64 + latent_size}, latent_size, 470, random);
    layer.type = type;
    layer.scores.window = 130;
    const Guarded whole = Last(FirstVariant(), layer, 30);
    layer.trails = true;
    EXPECT_TRUE(SameBits(Last(FirstVariant(), layer, 30).view(), whole.view()));
    // The window leaves a page at 449.
    ExpectSameBitsInChunks(layer, {7, 1, 1, 1, 20});
    ExpectNearTheReference(layer, 2);
  }
}

// Steps with and without copies have the same rows, so one graph must not serve both.
void ExpectForksToKeepTheirBits(const AttentionCase& layer) {
  const Guarded whole = Last(FirstVariant(), layer, 4);
  const auto expect = [&](const Guarded& outputs, const std::vector<int>& rows) {
    for (int i = 0; i < std::ssize(rows); ++i) {
      EXPECT_TRUE(SameBits(outputs.view().Rows(i, 1), whole.view().Rows(rows[i], 1))) << rows[i];
    }
  };
  for (const MakeBackend& make : UnderTest().variants) {
    Attender attender(make, layer, 128, 3);
    attender.SkipTo(layer.count - 4, 0).SkipTo(layer.count - 4, 1);
    expect(attender.Step({{1, 0}, {1, 1}}), {0, 0});
    attender.Fork(0, 2);
    expect(attender.Step({{1, 0}, {1, 2}}), {1, 1});
    attender.Fork(2, 2);
    expect(attender.Step({{1, 2}, {1, 1}}), {2, 1});
    expect(attender.Step({{2, 0}, {1, 2}, {2, 1}}), {2, 3, 3, 2, 3});
  }
}

TEST(ContractTrail, HasItsOwnCopies) {
  Random random(4);
  AttentionCase layer({2, 2, 64}, 0, 400, random);
  layer.scores.window = 70;
  layer.trails = true;
  ExpectForksToKeepTheirBits(layer);
}

// This ties the reference's latent heads to its ordinary ones.
TEST(ContractLatentHeads, AreHeadsWhoseValuesAreTheirKeys) {
  Random random(5);
  const AttentionCase latent = Latent(2, 128, 9, random);
  AttentionCase ordinary = latent;
  ordinary.latent_size = 0;
  std::copy(latent.keys.Row(0), latent.keys.Row(9), ordinary.values.Row(0));
  const Guarded actual = Last(MakeReferenceBackend, latent, 1);
  const Guarded expected = Last(MakeReferenceBackend, ordinary, 1);
  EXPECT_TRUE(SameBits({actual.Row(0) + 128, 1, 128}, {expected.Row(0) + 192 + 64, 1, 128}));
}

TEST(ContractLatentHeads, MatchTheReference) {
  Random random(6);
  for (const KvType type : kKvTypes) {
    SCOPED_TRACE(static_cast<int>(type));
    AttentionCase real = Latent(type == KvType::kF16 ? 128 : 20, 512, 40, random);
    AttentionCase small = Latent(3, 128, 300, random);
    real.type = small.type = type;
    ExpectNearTheReference(real, 2);
    ExpectNearTheReference(small, 1);
    small.sinks = {5, 0, 7};
    small.scores.soft_cap = 2;
    ExpectNearTheReference(small, 12);
  }
}

TEST(ContractLatentHeads, KeepTheirBitsInAnyChunks) {
  Random random(7);
  ExpectSameBitsInChunks(Latent(20, 512, 259, random), {1, 2, 1});
  // A large GPU splits these, and the longest chunk in two rounds.
  AttentionCase distant = Latent(2, 128, 1700, random);
  distant.sinks = {8, 6};
  ExpectSameBitsInChunks(distant, {1, 17, 2});
  for (const KvType type : kKvTypes) {
    AttentionCase layer = Latent(3, 128, 70, random);
    layer.type = type;
    ExpectSameBitsInChunks(layer, {1, 30, 1, 1, 31, 6});
  }
}

TEST(ContractLatentHeads, KeepTheirBitsInForks) {
  Random random(8);
  AttentionCase layer = Latent(4, 128, 270, random);
  ExpectForksToKeepTheirBits(layer);
  layer.type = KvType::kQ4_0;
  layer.count = 40;
  ExpectForksToKeepTheirBits(layer);
}

TEST(ContractLatentHeads, SpoilOnlyTheRowsThatSeeWhatIsNotFinite) {
  Random random(9);
  for (const KvType type : kKvTypes) {
    AttentionCase clean = Latent(2, 128, 12, random);
    clean.type = type;
    const Guarded expected = Last(FirstVariant(), clean, 12);
    for (const float bad : kNotFinite) {
      for (const int element : {40, 191}) {
        AttentionCase layer = clean;
        layer.keys.Row(9)[element] = bad;
        layer.queries.Row(8)[element] = layer.queries.Row(8)[192 + element] = bad;
        const Guarded output = Last(FirstVariant(), layer, 12);
        EXPECT_TRUE(SameBits(output.view().Rows(0, 8), expected.view()));
        EXPECT_EQ(CountFinite(output.view().Rows(8, 4)), 0);
      }
    }
  }
}

}  // namespace
}  // namespace weft::testing::contract::attention
