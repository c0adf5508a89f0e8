#include "tests/kernels/family.h"

namespace weft::testing::family_test {

MakeBackend CpuWith(const CpuOptions& options) {
  return [=] { return Must(MakeCpuBackend(options)); };
}

TEST(Forks, KeepTheirBitsWhereverTheyPart) {
  Random random(1);
  for (const Heads heads : {Heads{4, 2, 16}, {7, 1, 64}, {2, 2, 256}}) {
    Tokens tokens(heads, 700, random);
    if (heads.queries == 4) tokens.scores.window = 300;
    for (const KvType type : {KvType::kF16, KvType::kQ8_0, KvType::kQ4_0}) {
      for (const int threads : {1, 3}) {
        ExpectForksToKeepTheirBits(CpuWith({.threads = threads}), type, tokens,
                                   {699, 640, 690, 512, 100, 333, 699, 5, 0, 650});
      }
    }
  }
  ExpectForksToKeepTheirBits(MakeReferenceBackend, KvType::kQ8_0, Tokens({2, 1, 16}, 99, random),
                             {70, 64, 98});
}

TEST(Forks, ReadWhatTheyShareOnce) {
  Random random(2);
  Family sixteen(CpuWith({.threads = 2}), KvType::kF16, Tokens({8, 2, 64}, 1100, random),
                 std::vector(15, 1024));
  sixteen.Attend();
  EXPECT_EQ(sixteen.pages_read(), 1024 / kPageTokens + 16 * 2);
}

TEST(QuantizedCache, IsAnF16CacheOfRoundedElements) {
  Random random(3);
  for (const int size : {8, 40, 64, 80, 128, 256}) {
    SCOPED_TRACE(size);
    Tokens tokens({4, 2, size}, 300, random);
    std::fill(tokens.keys.Row(7), tokens.keys.Row(8), 0.0F);
    ExpectQuantizedToBeRoundedHalves(MakeReferenceBackend, tokens);
    ExpectQuantizedToBeRoundedHalves(CpuWith({.threads = 2}), tokens);
    ExpectQuantizedToBeRoundedHalves(CpuWith({.instruction_set = kPortableSet}), tokens);
  }
}

TEST(QuantizedCache, PassesOnWhatIsNotFinite) {
  Random random(4);
  for (const KvType type : {KvType::kQ8_0, KvType::kQ4_0}) {
    Tokens tokens({1, 1, 32}, 20, random);
    tokens.values.Row(18)[3] = INFINITY;
    const Guarded output = Family(CpuWith({}), type, tokens, {}).Attend(4);
    EXPECT_EQ(CountFinite(output.view().Rows(0, 2)), 64);
    EXPECT_EQ(CountFinite(output.view().Rows(2, 2)), 0);
  }
}

}  // namespace weft::testing::family_test
