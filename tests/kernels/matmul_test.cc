#include <limits>

#include "tests/kernels/harness.h"

namespace weft::testing::matmul {
namespace {

Guarded Multiply(Backend& backend, const Weights& weights, ConstMatrix input) {
  Guarded output(input.rows, weights.shape.rows);
  backend.MatMul({input}, {{Product{.weights = &weights, .output = output.view()}}});
  return output;
}

Guarded Multiply(Backend& backend, const FileMatrix& matrix, ConstMatrix input) {
  return Multiply(backend, matrix.Load(backend), input);
}

// Makes each 32 activations whole multiples of a step, the largest 127 of them: int8 loses nothing.
Guarded RepresentableInput(int64_t rows, int64_t columns, Random& random) {
  Guarded input(rows, columns);
  for (float* block = input.Row(0); block != input.Row(rows); block += 32) {
    const float step = std::ldexp(1.0F, -static_cast<int>(random() % 4));
    std::generate_n(block, 32, [&] { return step * (static_cast<float>(random() % 255) - 127); });
    block[random() % 32] = step * (random() % 2 == 0 ? 127.0F : -127.0F);
  }
  return input;
}

enum class Rounding { kNone, kToInt8 };

// A sum of n terms errs by at most n roundoffs of their magnitudes. A weight may be computed as a
// difference, so its magnitude is taken as the row's largest. Rounding to int8 moves an activation
// by at most half a step of its block.
void ExpectNearReference(Backend& backend, const FileMatrix& matrix, ConstMatrix input,
                         Rounding rounding) {
  const int64_t columns = input.columns;
  const auto by_magnitude = [](float a, float b) { return std::abs(a) < std::abs(b); };
  const auto tolerance = [&](int64_t row, int64_t output) {
    const float* weights = &matrix.values[output * columns];
    const double largest_weight =
        std::abs(*std::max_element(weights, weights + columns, by_magnitude));
    double bound = 0;
    double half_step = 0;
    for (int64_t i = 0; i < columns; ++i) {
      const float* x = input.Row(row) + i;
      if (rounding == Rounding::kToInt8 && i % 32 == 0) {
        half_step = std::abs(*std::max_element(x, x + 32, by_magnitude)) / 254;
      }
      bound += static_cast<double>(columns + 1) * kRoundoff * largest_weight * std::abs(*x) +
               half_step * std::abs(weights[i]);
    }
    return bound;
  };
  EXPECT_TRUE(Near(Multiply(backend, matrix, input).view(),
                   Multiply(*Reference(), matrix, input).view(), tolerance));
}

class MatMulTest : public ::testing::TestWithParam<TensorType> {
 protected:
  const TensorType type_ = GetParam();
  const int block_size_ = Describe(type_).block_size;
  const Rounding rounding_ = block_size_ == 1 ? Rounding::kNone : Rounding::kToInt8;
  Random random_{1};
  const std::unique_ptr<Backend> cpu_ = Cpu();
  const std::unique_ptr<Backend> float_path_ = Cpu({.mul_mat_q = false});
};

TEST_P(MatMulTest, MatchesTheReferenceOnAwkwardShapes) {
  for (const int columns : {1, 13, 32, 96, 256, 768, 896}) {
    if (columns % block_size_ != 0) continue;
    for (const int rows : {1, 7, 129}) {
      const FileMatrix matrix({type_, rows, columns}, random_);
      for (const int tokens : {1, 8, 9, 17}) {
        const Guarded input(tokens, columns, random_);
        ExpectNearReference(*cpu_, matrix, input.view(), rounding_);
        ExpectNearReference(*float_path_, matrix, input.view(), Rounding::kNone);
      }
    }
  }
}

TEST_P(MatMulTest, LosesNothingButTheActivationsRounding) {
  const FileMatrix matrix({type_, 40, 512}, random_);
  for (const int tokens : {1, 7}) {
    ExpectNearReference(*cpu_, matrix, RepresentableInput(tokens, 512, random_).view(),
                        Rounding::kNone);
  }
}

TEST_P(MatMulTest, TakesOutliersBeyondTheRangeOfF16) {
  const FileMatrix matrix({type_, 20, 256}, random_);
  Guarded input(4, 256, random_);
  std::fill_n(input.Row(0) + 32, 32, 4000.0F);
  std::fill_n(input.Row(1) + 50, 32, 4000.0F);
  std::fill_n(input.Row(2), 256, 100000.0F);
  std::fill_n(input.Row(3), 256, 0.0F);
  ExpectNearReference(*cpu_, matrix, input.view(), rounding_);
}

class IntegerSumsTest : public MatMulTest {};

// A block with an outlier is rounded twice, which leaves 1 / 254 of the error: at most
// 1000 / 254 / 254 for each of 32 activations. The others are zero, and weights are below 4.
TEST_P(IntegerSumsTest, KeepTheNeighboursOfAnOutlier) {
  const FileMatrix matrix({type_, 20, 256}, random_);
  Guarded input(70, 256);
  input.Fill(0);
  for (int row = 0; row < 70; ++row) {
    float* block = input.Row(row) + row % 8 * 32;
    FillNormal({block, 1, 32}, random_);
    block[row % 32] = 1000;
  }
  const Guarded expected = Multiply(*Reference(), matrix, input.view());
  const auto tolerance = [](int64_t, int64_t) {
    return 32 * 4 * 1000 * (1.0 / 254 / 254 + kRoundoff);
  };
  EXPECT_TRUE(Near(Multiply(*cpu_, matrix, input.view()).view(), expected.view(), tolerance));
}

// Blocks of two runs of extreme bytes, cut at every place, hold every format's extreme levels
// beside its extreme group scales.
TEST_P(IntegerSumsTest, NeverSaturate) {
  const int block_bytes = Describe(type_).block_bytes;
  const bool scales_last = type_ == TensorType::kQ2_K || type_ == TensorType::kQ3_K ||
                           type_ == TensorType::kQ6_K || type_ == TensorType::kIQ1_M;
  std::vector<std::byte> bytes;
  for (int cut = 0; cut < block_bytes; cut += 4) {
    for (const uint8_t before : {0x00, 0x7F, 0x80, 0xFF}) {
      for (const uint8_t after : {0x00, 0x7F, 0x80, 0xFF}) {
        bytes.insert(bytes.end(), cut, std::byte{before});
        bytes.insert(bytes.end(), block_bytes - cut, std::byte{after});
        std::fill_n(bytes.end() - (scales_last ? 4 : block_bytes), 4, std::byte{0x2C});
      }
    }
  }
  const FileMatrix matrix({type_, std::ssize(bytes) / block_bytes, block_size_}, bytes);
  Guarded input(2, block_size_);
  std::fill_n(input.Row(0), block_size_, 127.0F);
  std::fill_n(input.Row(1), block_size_, -127.0F);
  ExpectNearReference(*cpu_, matrix, input.view(), Rounding::kNone);
  ExpectNearReference(*cpu_, matrix, input.view().Rows(1, 1), Rounding::kNone);
}

TEST_P(MatMulTest, NonFiniteActivationsSpoilTheirOwnRowOnly) {
  const FileMatrix matrix({type_, 20, 256}, random_);
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const auto& backend : {Cpu(), PortableCpu(), Cpu({.mul_mat_q = false})}) {
    for (const float bad : {std::nanf(""), kInfinity, -kInfinity}) {
      Guarded input(3, 256, random_);
      input.Row(1)[random_() % 256] = bad;
      const Guarded output = Multiply(*backend, matrix, input.view());
      EXPECT_EQ(CountFinite(output.view().Rows(1, 1)), 0);
      EXPECT_EQ(CountFinite(output.view()), 40);
    }
  }
}

TEST_P(MatMulTest, HasTheSameBitsInAnyBatchOnAnyThreads) {
  const FileMatrix matrix({type_, 75, 512}, random_);
  const Guarded input = InputWithOutliers(300, 512, random_);
  for (const bool mul_mat_q : {true, false}) {
    const Guarded whole = Multiply(*Cpu({.mul_mat_q = mul_mat_q}), matrix, input.view());
    for (const int threads : {1, 2, 5}) {
      const auto backend = Cpu({.threads = threads, .mul_mat_q = mul_mat_q});
      const Weights weights = matrix.Load(*backend);
      for (const int tokens : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 14, 127, 128, 129, 257}) {
        const int64_t first = static_cast<int64_t>(random_() % 40);
        EXPECT_TRUE(SameBits(Multiply(*backend, weights, input.view().Rows(first, tokens)).view(),
                             whole.view().Rows(first, tokens)));
      }
    }
  }
}

TEST_P(MatMulTest, HasTheSameBitsOnEveryInstructionSet) {
  const FileMatrix matrix({type_, 40, 512}, random_);
  for (const int tokens : {1, 11}) {
    const Guarded input = InputWithOutliers(tokens, 512, random_);
    EXPECT_TRUE(SameBits(Multiply(*PortableCpu(), matrix, input.view()).view(),
                         Multiply(*cpu_, matrix, input.view()).view()));
  }
}

TEST_P(MatMulTest, FloatPathHasTheBitsOfDecodedWeights) {
  const FileMatrix matrix({type_, 21, 768}, random_);
  const auto decoded = std::as_bytes(std::span(matrix.values));
  const FileMatrix floats({TensorType::kF32, 21, 768}, {decoded.begin(), decoded.end()});
  const Guarded input(7, 768, random_);
  EXPECT_TRUE(SameBits(Multiply(*float_path_, matrix, input.view()).view(),
                       Multiply(*cpu_, floats, input.view()).view()));
}

TEST_P(MatMulTest, SharesAnInputAmongProductsWithBiasAndAccumulation) {
  const FileMatrix first({TensorType::kF16, 37, 256}, random_);
  const FileMatrix second({type_, 21, 256}, random_);
  const Guarded input(131, 256, random_);
  const Guarded bias(1, 21, random_);
  const Guarded residual(131, 21, random_);
  for (const auto& backend : {Cpu({.threads = 3}), Reference()}) {
    const Weights weights[] = {first.Load(*backend), second.Load(*backend)};
    Guarded plain(131, 37);
    Guarded summed = residual;
    backend->MatMul({input.view()}, {{Product{&weights[0], plain.view()},
                                      Product{&weights[1], summed.view(), bias.Row(0), true}}});
    EXPECT_TRUE(SameBits(plain.view(), Multiply(*backend, first, input.view()).view()));
    const Guarded product = Multiply(*backend, second, input.view());
    EXPECT_TRUE(Everywhere(summed.view(), product.view(), [&](int64_t row, int64_t column) {
      const double a = product.Row(row)[column], b = bias.Row(0)[column],
                   c = residual.Row(row)[column];
      return std::abs(summed.Row(row)[column] - (a + b + c)) <=
             2 * kRoundoff * (std::abs(a) + std::abs(b) + std::abs(c));
    }));
  }
}

TEST_P(MatMulTest, ScalesAProductAndItsBiasBeforeAccumulating) {
  const FileMatrix matrix({type_, 21, 256}, random_);
  const Guarded input(5, 256, random_);
  const Guarded bias(1, 21, random_);
  const Guarded residual(5, 21, random_);
  constexpr float kScale = 0.22F;
  for (const auto& backend : {Cpu(), Reference()}) {
    const Weights weights = matrix.Load(*backend);
    Guarded summed = residual;
    backend->MatMul({input.view()},
                    {{Product{&weights, summed.view(), bias.Row(0), true, kScale}}});
    const Guarded product = Multiply(*backend, weights, input.view());
    EXPECT_TRUE(Everywhere(summed.view(), product.view(), [&](int64_t row, int64_t column) {
      const double a = product.Row(row)[column], b = bias.Row(0)[column],
                   c = residual.Row(row)[column];
      return std::abs(summed.Row(row)[column] - (kScale * (a + b) + c)) <=
             3 * kRoundoff * (kScale * (std::abs(a) + std::abs(b)) + std::abs(c));
    }));
  }
}

// The exponential errs by 5 roundoffs, three operations follow it, and the expected value is
// rounded. The reference does not round the gate, which changes e^gate by |gate| roundoffs.
TEST_P(MatMulTest, GatesOneProductWithAnother) {
  const FileMatrix gate({type_, 43, 256}, random_);
  const FileMatrix up({TensorType::kQ5_1, 43, 256}, random_);
  const Guarded input(131, 256, random_, 4);
  std::vector<Guarded> outputs;
  for (const auto& backend : {Cpu({.threads = 3}), PortableCpu(), Reference()}) {
    Guarded& output = outputs.emplace_back(131, 43);
    backend->GatedMatMul({input.view()}, gate.Load(*backend), up.Load(*backend), Activation::kSilu,
                         output.view());
    const Guarded gates = Multiply(*backend, gate, input.view());
    Guarded expected = Multiply(*backend, up, input.view());
    for (int i = 0; i < 131 * 43; ++i) {
      const double x = gates.Row(0)[i];
      expected.Row(0)[i] = static_cast<float>(expected.Row(0)[i] * x / (1 + std::exp(-x)));
    }
    EXPECT_TRUE(Near(output.view(), expected.view(), [&](int64_t row, int64_t column) {
      const double roundoffs = 9 + std::abs(gates.Row(row)[column]);
      // A gate below -80 counts as -80, and no product here reaches 1e4.
      return roundoffs * kRoundoff * std::abs(expected.Row(row)[column]) + 1e8 * std::exp(-80);
    }));
  }
  EXPECT_TRUE(SameBits(outputs[0].view(), outputs[1].view()));
}

// Large enough for several chunks and tasks. The source repeats every 37 rows, and so must outputs.
TEST_P(MatMulTest, LoadsLargeMatricesOnSeveralThreads) {
  const FileMatrix period({type_, 37, 2048}, random_);
  const int64_t rows = 37 * (5'000'000 / std::ssize(period.bytes));
  const Guarded input(1, 2048, random_);
  for (const bool mul_mat_q : {true, false}) {
    const auto backend = Cpu({.threads = 3, .mul_mat_q = mul_mat_q});
    const Guarded expected = Multiply(*backend, period, input.view());
    const Guarded output = Multiply(
        *backend, Must(LoadRepeating(*backend, {type_, rows, 2048}, period.bytes)), input.view());
    for (int64_t i = 0; i < rows / 37; ++i) {
      ASSERT_TRUE(SameBits(output.view().Reshaped(37).Rows(i, 1), expected.view())) << i;
    }
  }
}

// 2,880 columns are whole blocks, but no whole number of the float path's pieces.
TEST(Mxfp4Test, TakesScalesBeyondTheRangeOfF16) {
  Random random(1);
  const FileMatrix matrix = Mxfp4OfEveryMagnitude(2880, random);
  for (const int tokens : {1, 3}) {
    const Guarded input = RepresentableInput(tokens, 2880, random);
    ExpectNearReference(*Cpu(), matrix, input.view(), Rounding::kNone);
    ExpectNearReference(*Cpu({.mul_mat_q = false}), matrix, input.view(), Rounding::kNone);
  }
}

std::vector<TensorType> QuantizedTypes() {
  std::vector<TensorType> types = SupportedTypes();
  std::erase_if(types, [](TensorType type) { return Describe(type).block_size == 1; });
  return types;
}

INSTANTIATE_TEST_SUITE_P(Types, MatMulTest, ::testing::ValuesIn(SupportedTypes()), TypeName);
INSTANTIATE_TEST_SUITE_P(Types, IntegerSumsTest, ::testing::ValuesIn(QuantizedTypes()), TypeName);

}  // namespace
}  // namespace weft::testing::matmul
