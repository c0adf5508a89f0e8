// The values of dense products.
#include <limits>

#include "tests/kernels/cuda/matmul_harness.h"

namespace weft::testing::cuda_matmul {
namespace {

class CudaMatMulTypeTest : public OfEveryType {};
class CudaMatMulTest : public OnEveryPath {};

// Token i picks out column i, 16 at a time. The order test ties the other kernels to this one.
TEST_P(CudaMatMulTypeTest, DecodesEveryWeight) {
  const FileMatrix matrix({type_, 16, 512}, random_);
  const std::vector<double> errors = WeightErrors(matrix);
  Bench bench(*stream_, paths_.back(), 16, 512);
  const Weights weights = bench.Load(matrix);
  for (int first = 0; first < 512; first += 16) {
    Guarded input(16, 512);
    input.Fill(0);
    for (int token = 0; token < 16; ++token) input.Row(token)[first + token] = 1;
    ASSERT_TRUE(Near(bench.Multiply(weights, input.view()).view(),
                     ReferenceProduct(matrix, input.view()).view(),
                     [&](int64_t token, int64_t row) { return errors[row * 512 + first + token]; }))
        << "from column " << first;
  }
}

TEST_P(CudaMatMulTypeTest, MatchesTheReferenceOnAwkwardShapes) {
  const int block_size = Describe(type_).block_size;
  const std::vector<int> depths = block_size == 256  ? std::vector{256, 768}
                                  : block_size == 32 ? std::vector{32, 96, 896}
                                                     : std::vector{1, 13, 32, 96, 896};
  for (const int columns : depths) {
    for (const int rows : {1, 7, 129}) {
      const FileMatrix matrix({type_, rows, columns}, random_);
      const Guarded input(17, columns, random_);
      Bench portable(*stream_, cuda::Path::kPortable, 17, columns);
      Bench fastest(*stream_, paths_.back(), 17, columns);
      const Weights weights = portable.Load(matrix);
      const Guarded output = portable.Multiply(weights, input.view());
      EXPECT_TRUE(NearReference(output.view(), matrix, input.view()));
      for (const int tokens : {1, 8, 9, 17}) {
        EXPECT_TRUE(SameBits(fastest.Multiply(weights, input.view().Rows(0, tokens)).view(),
                             output.view().Rows(0, tokens)));
      }
    }
  }
}

TEST_P(CudaMatMulTypeTest, TakesInputsBeyondTheRangeOfF16) {
  const FileMatrix matrix({type_, 20, 256}, random_);
  Guarded input(7, 256, random_);
  std::fill_n(input.Row(0) + 32, 32, 4000.0F);
  std::fill_n(input.Row(1) + 50, 32, 4000.0F);
  std::fill_n(input.Row(2), 256, 100000.0F);
  std::fill_n(input.Row(3), 256, 0.0F);
  FillNormal(input.view().Rows(4, 1), random_, 1e-8F);
  FillNormal(input.view().Rows(5, 1), random_, 1e-25F);
  FillNormal(input.view().Rows(6, 1), random_, 1e25F);
  Bench bench(*stream_, paths_.back(), 7, 256);
  EXPECT_TRUE(NearReference(bench.Multiply(matrix, input.view()).view(), matrix, input.view()));
}

// Each row's blocks are random but for their largest weight, which runs from subnormal scales to
// the largest that the type has: beyond f16's range, unless it is F16.
TEST_P(CudaMatMulTypeTest, TakesWeightsOfAnyMagnitude) {
  const TensorTypeInfo& info = Describe(type_);
  const bool wide = type_ == TensorType::kF32 || type_ == TensorType::kBF16;
  const std::vector<int> exponents = wide                        ? std::vector{-90, -30, 20, 90}
                                     : type_ == TensorType::kF16 ? std::vector{-22, -16, 15}
                                                                 : std::vector{-9, -6, 16, 18};
  std::vector<std::byte> bytes;
  std::vector<std::byte> block(info.block_bytes);
  std::vector<float> values(info.block_size);
  for (const int exponent : exponents) {
    for (int found = 0; found < 256 / info.block_size;) {
      std::generate(block.begin(), block.end(), [&] { return static_cast<std::byte>(random_()); });
      DecodeRow(type_, block.data(), values);
      if (CountFinite({values.data(), 1, info.block_size}) < info.block_size) continue;
      const int own = std::ilogb(LargestMagnitude(values.data(), info.block_size));
      if (own > exponent || own < exponent - 2) continue;
      bytes.insert(bytes.end(), block.begin(), block.end());
      ++found;
    }
  }
  const FileMatrix matrix({type_, std::ssize(exponents), 256}, bytes);
  const Guarded input(2, 256, random_);
  Bench bench(*stream_, paths_.back(), 2, 256);
  EXPECT_TRUE(NearReference(bench.Multiply(matrix, input.view()).view(), matrix, input.view()));
}

INSTANTIATE_TEST_SUITE_P(Types, CudaMatMulTypeTest, ::testing::ValuesIn(SupportedTypes()), NameOf);

// 2,880 columns end in the middle of a chunk, in the last of six segments.
TEST_F(CudaMatMulTest, TakesMxfp4ScalesBeyondTheRangeOfF16) {
  const FileMatrix matrix = Mxfp4OfEveryMagnitude(2880, random_);
  for (const int tokens : {1, 17}) {
    const Guarded input(tokens, 2880, random_);
    Bench bench(*stream_, paths_.back(), tokens, 2880);
    EXPECT_TRUE(NearReference(bench.Multiply(matrix, input.view()).view(), matrix, input.view()));
  }
}

// Small integers add without rounding, so a column that is lost or counted twice shows at any
// depth.
TEST_F(CudaMatMulTest, CountsEveryColumnOnce) {
  const auto integers = [&](int64_t rows, int64_t columns) {
    Guarded matrix(rows, columns);
    std::generate_n(matrix.Row(0), rows * columns,
                    [&] { return static_cast<float>(random_() % 4) * 2 - 3; });
    return matrix;
  };
  for (const int columns : {128, 129, 512, 513, 4096, 4097, 16385, 66000}) {
    const FileMatrix matrix = Encoded(TensorType::kF16, integers(3, columns).view());
    const Guarded input = integers(columns < 5000 ? 17 : 2, columns);
    const Guarded expected = ReferenceProduct(matrix, input.view());
    for (const cuda::Path path : paths_) {
      Bench bench(*stream_, path, 17, columns);
      EXPECT_TRUE(SameBits(bench.Multiply(matrix, input.view()).view(), expected.view()));
      EXPECT_TRUE(SameBits(bench.Multiply(matrix, input.view().Rows(1, 1)).view(),
                           expected.view().Rows(1, 1)));
    }
  }
}

// Later, narrower products find the spoilt token's values where their padding is.
TEST_F(CudaMatMulTest, NonFiniteInputsSpoilTheirOwnTokenOnly) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const FileMatrix wide({TensorType::kQ4_0, 20, 256}, random_);
  const FileMatrix narrow({TensorType::kQ4_0, 20, 32}, random_);
  for (const cuda::Path path : paths_) {
    Bench bench(*stream_, path, 20, 256);
    for (const int tokens : {3, 20}) {
      for (const float bad : {std::nanf(""), kInfinity, -kInfinity}) {
        Guarded input(tokens, 256, random_);
        input.Row(0)[100] = bad;
        const Guarded output = bench.Multiply(wide, input.view());
        EXPECT_EQ(CountFinite(output.view().Rows(0, 1)), 0);
        EXPECT_EQ(CountFinite(output.view()), (tokens - 1) * 20);
        const Guarded next(tokens, 32, random_);
        EXPECT_EQ(CountFinite(bench.Multiply(narrow, next.view()).view()), tokens * 20);
      }
    }
  }
}

TEST_F(CudaMatMulTest, NonFiniteWeightsSpoilTheirOwnRowOnly) {
  Guarded values(16, 64, random_);
  values.Row(3)[5] = std::numeric_limits<float>::infinity();
  const Guarded input(1, 64, random_);
  for (const TensorType type : {TensorType::kF32, TensorType::kQ4_0}) {
    Bench bench(*stream_, paths_.back(), 1, 64);
    const Guarded output = bench.Multiply(Encoded(type, values.view()), input.view());
    EXPECT_FALSE(std::isfinite(output.Row(0)[3]));
    EXPECT_EQ(CountFinite(output.view()), 15);
  }
}

// The scale meets the product and the bias apart, and their sum is rounded with what was there.
TEST_F(CudaMatMulTest, ScalesTheProductAndItsBiasButNotTheResidual) {
  constexpr float kScale = 0.22F;
  const FileMatrix matrix({TensorType::kQ8_0, 21, 1024}, random_);
  const Guarded bias(1, 21, random_, 20);
  const OnDevice device_bias(*stream_, bias.view());
  for (const int tokens : {1, 17}) {
    const Guarded input(tokens, 1024, random_);
    Bench bench(*stream_, paths_.back(), tokens, 1024);
    const Weights weights = bench.Load(matrix);
    const Guarded plain = bench.Multiply(weights, input.view());
    Guarded expected(tokens, 21, random_);
    const OnDevice rows(*stream_, input.view());
    const OnDevice output(*stream_, expected.view());
    bench.multiplier.Multiply(
        {rows.view()}, {{Product{&weights, output.view(), device_bias.view().data, true, kScale}}});
    for (int i = 0; i < tokens * 21; ++i) {
      expected.Row(0)[i] += kScale * plain.Row(0)[i] + kScale * bias.Row(0)[i % 21];
    }
    EXPECT_TRUE(SameBits(output.Read().view(), expected.view()));
  }
}

// The sum of squares errs by under a roundoff for each column, and five operations follow it.
TEST_F(CudaMatMulTest, NormsTheInput) {
  for (const int columns : {96, 1056, 17024}) {
    const int tokens = columns < 2000 ? 17 : 2;
    const FileMatrix matrix({TensorType::kQ8_0, 5, columns}, random_);
    Guarded input(tokens, columns, random_, 1e5F);
    FillNormal(input.view().Rows(0, 1), random_, 1e-3F);
    const Guarded norm(1, columns, random_);
    Guarded normed(tokens, columns);
    Reference()->RmsNorm(input.view(), norm.Row(0), 1e-5F, normed.view());

    Bench bench(*stream_, paths_.back(), tokens, columns);
    const Weights weights = bench.Load(matrix);
    const OnDevice rows(*stream_, input.view());
    const OnDevice norm_weight(*stream_, norm.view());
    const auto multiply = [&](int count) {
      const OnDevice output(*stream_, count, 5);
      bench.multiplier.Multiply({rows.view().Rows(0, count), norm_weight.view().data, 1e-5F},
                                {{Product{&weights, output.view()}}});
      return output.Read();
    };
    const Guarded output = multiply(tokens);
    EXPECT_TRUE(NearReference(output.view(), matrix, normed.view(), columns + 5));
    EXPECT_TRUE(SameBits(multiply(1).view(), output.view().Rows(0, 1)));
  }
}

// Exp2 and Reciprocal err by 6 roundoffs together, three operations follow, and the expected value
// is rounded. The exponent is rounded twice, which changes e^gate by 2 |gate| roundoffs.
TEST_F(CudaMatMulTest, GatesOneProductWithAnother) {
  const FileMatrix gate({TensorType::kQ4_0, 43, 256}, random_);
  const FileMatrix up({TensorType::kQ4_0, 43, 256}, random_);
  const Guarded input(8, 256, random_, 4);
  Bench bench(*stream_, paths_.back(), 8, 256);
  const Guarded gates = bench.Multiply(gate, input.view());
  Guarded expected = bench.Multiply(up, input.view());
  for (int i = 0; i < 8 * 43; ++i) {
    const double x = gates.Row(0)[i];
    expected.Row(0)[i] = static_cast<float>(expected.Row(0)[i] * x / (1 + std::exp(-x)));
  }
  const Guarded output = bench.MultiplyGated(bench.Load(gate), bench.Load(up), input.view());
  EXPECT_TRUE(Near(output.view(), expected.view(), [&](int64_t row, int64_t column) {
    const double roundoffs = 10 + 2 * std::abs(gates.Row(row)[column]);
    // A sigmoid below 2^-126 counts as 0, and no product here reaches 1e4.
    return roundoffs * kRoundoff * std::abs(expected.Row(row)[column]) + 1e8 * 0x1p-126;
  }));
}

// Several pieces of several tasks. The source repeats every 37 rows, and so must the outputs.
TEST_F(CudaMatMulTest, LoadsLargeMatricesOnSeveralThreads) {
  const FileMatrix period({TensorType::kF16, 37, 2048}, random_);
  const Guarded input(1, 2048, random_);
  Bench bench(*stream_, paths_.back(), 1, 2048);
  const Guarded expected = bench.Multiply(period, input.view());
  cuda::Multiplier loader(*stream_, paths_.back(), /*mul_mat_q=*/true, /*threads=*/2);
  const Guarded output = bench.Multiply(
      Must(loader.Load({TensorType::kF16, 37 * 33, 2048}, Repeating(period.bytes))), input.view());
  for (int64_t i = 0; i < 33; ++i) {
    ASSERT_TRUE(SameBits(output.view().Reshaped(37).Rows(i, 1), expected.view())) << i;
  }
}

TEST_F(CudaMatMulTest, SaysWhyItCannotLoad) {
  cuda::Multiplier loader(*stream_, paths_.back(), /*mul_mat_q=*/true, /*threads=*/2);
  const auto failing = [](int64_t, std::span<std::byte>) { return DataLoss("a short file"); };
  EXPECT_ERROR(loader.Load({TensorType::kQ4_0, 16, 32}, failing), "a short file");
  EXPECT_ERROR(loader.Load({TensorType{34}, 16, 256}, failing), "no CUDA kernel for TQ1_0");
  EXPECT_ERROR(loader.Load({TensorType::kQ4_K, 16, 128}, failing), "16 rows by 128 columns");
}

}  // namespace
}  // namespace weft::testing::cuda_matmul
