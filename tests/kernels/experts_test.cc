#include "base/units.h"
#include "tests/kernels/expert_inputs.h"
#include "tests/kernels/harness.h"

namespace weft::testing::experts {
namespace {

void RunInto(Backend& backend, const ExpertWeights& weights, ConstMatrix input,
             const Routes& routes, Guarded& outputs) {
  Guarded inner(routes.choices(), weights.gate.shape.rows);
  backend.RunExperts(input, routes, weights, inner.view(), outputs.view());
}

Guarded Outputs(Backend& backend, const ExpertWeights& weights, ConstMatrix input,
                const Routes& routes) {
  Guarded outputs(routes.choices(), input.columns);
  RunInto(backend, weights, input, routes, outputs);
  return outputs;
}

// Every token through every expert, as a dense block with that expert's matrices, loaded alone.
struct DenseRun {
  DenseRun(Backend& backend, const FileExperts& file, ConstMatrix input) {
    for (int expert = 0; expert < file.count(); ++expert) {
      const ExpertWeights one = file.Load(backend, expert, 1);
      const Matrix gated = inner.emplace_back(input.rows, file.gate.shape.rows).view();
      const Matrix output = outputs.emplace_back(input.rows, input.columns).view();
      backend.GatedMatMul({input}, one.gate, one.up, Activation::kSilu, gated);
      backend.MatMul({gated}, {{Product{&one.down, output}}});
    }
  }

  // The rows that these routes choose, if their first token is the input's `first`.
  Guarded Chosen(const Routes& routes, int64_t first = 0) const {
    const int64_t width = outputs[0].view().columns;
    Guarded chosen(routes.choices(), width);
    for (int64_t choice = 0; choice < routes.choices(); ++choice) {
      std::copy_n(outputs[routes.experts[choice]].Row(first + choice / routes.used), width,
                  chosen.Row(choice));
    }
    return chosen;
  }

  std::vector<Guarded> inner;
  std::vector<Guarded> outputs;
};

// Values, and the variances of their errors, which are independent and so add up.
struct Estimates {
  std::vector<double> values;
  std::vector<double> variances;
};

// A term of a sum of n errs by at most n roundoffs. Rounding to int8 moves an activation evenly
// within a step of its block.
Estimates EstimateProduct(const Estimates& input, const FileMatrix& stack, int matrix,
                          bool rounds) {
  const int64_t rows = stack.shape.rows;
  const int64_t columns = stack.shape.columns;
  Estimates output = {std::vector<double>(rows), std::vector<double>(rows)};
  double step = 0;
  for (int64_t i = 0; i < columns; ++i) {
    const double* x = &input.values[i];
    if (rounds && i % 32 == 0) {
      step = std::max(*std::max_element(x, x + 32), -*std::min_element(x, x + 32)) / 127;
    }
    const double roundoff = static_cast<double>(columns) * kRoundoff * *x;
    const double variance = input.variances[i] + step * step / 12 + roundoff * roundoff;
    for (int64_t row = 0; row < rows; ++row) {
      const double weight = stack.values[(matrix * rows + row) * columns + i];
      output.values[row] += weight * *x;
      output.variances[row] += weight * weight * variance;
    }
  }
  return output;
}

// Silu's slope is at most 1.1, and its magnitude at most its argument's.
Estimates EstimateExpert(const FileExperts& file, int expert, const float* row, bool rounds) {
  const int64_t width = file.gate.shape.columns;
  const Estimates input = {{row, row + width}, std::vector<double>(width)};
  const Estimates gate = EstimateProduct(input, file.gate, expert, rounds);
  Estimates inner = EstimateProduct(input, file.up, expert, rounds);
  for (size_t i = 0; i < inner.values.size(); ++i) {
    const double x = gate.values[i];
    inner.variances[i] =
        x * x * inner.variances[i] + std::pow(1.1 * inner.values[i], 2) * gate.variances[i];
    inner.values[i] *= x / (1 + std::exp(-x));
  }
  return EstimateProduct(inner, file.down, expert, rounds);
}

class ExpertsTest : public ::testing::TestWithParam<TensorType> {
 protected:
  // The smallest that are awkward for the type: floats get matrices that end inside a panel.
  WeightShape Stack(int count) const {
    const int block = Describe(type_).block_size;
    return {type_, RoundUp(21, block), RoundUp(150, block), count};
  }

  const TensorType type_ = GetParam();
  const int64_t width_ = Stack(1).columns;
  Random random_{1};
};

TEST_P(ExpertsTest, MatchTheReferenceAlsoWithGatedValuesBeyondF16) {
  const FileExperts file(Stack(5), random_);
  HostRoutes routes = RandomRoutes(9, 5, 2, 1, random_);
  const auto reference = Reference();
  for (const float deviation : {1.F, 1000.F}) {
    const Guarded input(9, width_, random_, deviation);
    const Guarded expected =
        Outputs(*reference, file.Load(*reference), input.view(), routes.view());
    const DenseRun dense(*reference, file, input.view());
    EXPECT_TRUE(SameBits(expected.view(), dense.Chosen(routes.view()).view()));
    const ConstMatrix gated = dense.inner[routes.experts[0]].view();
    EXPECT_TRUE(deviation == 1 || *std::max_element(gated.Row(0), gated.Row(1)) > 100'000);
    for (const bool mul_mat_q : {true, false}) {
      const bool rounds = mul_mat_q && Describe(type_).block_size > 1;
      std::vector<Estimates> rows(routes.experts.size());
      for (int choice = 0; choice < std::ssize(rows); ++choice) {
        rows[choice] = EstimateExpert(file, routes.experts[choice], input.Row(choice / 2), rounds);
      }
      const auto six_deviations = [&](int64_t row, int64_t column) {
        return 6 * std::sqrt(rows[row].variances[column]);
      };
      const auto cpu = Cpu({.mul_mat_q = mul_mat_q});
      EXPECT_TRUE(Near(Outputs(*cpu, file.Load(*cpu), input.view(), routes.view()).view(),
                       expected.view(), six_deviations));
    }
  }
}

// 900 choices make two waves, and the first experts get several passes.
TEST_P(ExpertsTest, HaveTheBitsOfDenseProductsInAnyBatchOnAnyThreads) {
  const FileExperts file(Stack(7), random_);
  const Guarded input = InputWithOutliers(300, width_, random_);
  HostRoutes routes = RandomRoutes(300, 7, 3, 1.5F, random_);
  for (const bool mul_mat_q : {true, false}) {
    const DenseRun dense(*Cpu({.mul_mat_q = mul_mat_q}), file, input.view());
    for (const int threads : {1, 2, 5}) {
      const auto cpu = Cpu({.threads = threads, .mul_mat_q = mul_mat_q});
      const ExpertWeights weights = file.Load(*cpu);
      for (const int tokens : {1, 2, 17, 300}) {
        const auto first = static_cast<int64_t>(random_() % (301 - tokens));
        const Routes some = routes.view(first, tokens);
        EXPECT_TRUE(SameBits(Outputs(*cpu, weights, input.view().Rows(first, tokens), some).view(),
                             dense.Chosen(some, first).view()));
      }
    }
  }
}

TEST_P(ExpertsTest, HaveTheSameBitsOnEveryInstructionSet) {
  const FileExperts file(Stack(4), random_);
  const Guarded input = InputWithOutliers(5, width_, random_);
  HostRoutes routes = RandomRoutes(5, 4, 2, 1, random_);
  const auto cpu = Cpu();
  const auto portable = PortableCpu();
  EXPECT_TRUE(SameBits(Outputs(*portable, file.Load(*portable), input.view(), routes.view()).view(),
                       Outputs(*cpu, file.Load(*cpu), input.view(), routes.view()).view()));
}

// The gate's and the up's matrices end inside a panel, and span several chunks of loading. One of
// the two reads floats, whatever the other does.
TEST_P(ExpertsTest, MixTypesAndPadEachMatrixOfAStack) {
  const Guarded input = InputWithOutliers(6, 1024, random_);
  HostRoutes routes = RandomRoutes(6, 3, 2, 0, random_);
  FileExperts file({type_, 37, 1024, 3}, TensorType::kF32, TensorType::kF16, random_);
  for (const bool mul_mat_q : {true, false}) {
    const auto cpu = Cpu({.threads = 3, .mul_mat_q = mul_mat_q});
    for (int turn = 0; turn < 2; ++turn) {
      EXPECT_TRUE(SameBits(Outputs(*cpu, file.Load(*cpu), input.view(), routes.view()).view(),
                           DenseRun(*cpu, file, input.view()).Chosen(routes.view()).view()));
      std::swap(file.gate, file.up);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Types, ExpertsTest, ::testing::ValuesIn(SupportedTypes()), TypeName);

// What does not depend on the type.
class ChoicesTest : public ::testing::Test {
 protected:
  static constexpr int kTokens = 130;
  static constexpr int kExperts = 12;
  static constexpr int kUsed = 4;
  static constexpr int kWidth = 160;

  Random random_{2};
  const FileExperts file_{{TensorType::kQ4_0, 32, kWidth, kExperts}, random_};
  Guarded input_ = InputWithOutliers(kTokens, kWidth, random_);
  HostRoutes routes_ = RandomRoutes(kTokens, kExperts, kUsed, 1, random_);
  const std::unique_ptr<Backend> cpu_ = Cpu({.threads = 2});
  const DenseRun dense_{*cpu_, file_, input_.view()};
};

TEST_F(ChoicesTest, ComeFromAnyNumberOfTokensAndLeaveExpertsWithOneOrNone) {
  const ExpertWeights weights = file_.Load(*cpu_);
  int idle = 0;
  int single = 0;
  for (int tokens = 1; tokens <= kTokens; ++tokens) {
    HostRoutes routes = RandomRoutes(tokens, kExperts, kUsed, 1, random_);
    for (int expert = 0; expert < kExperts; ++expert) {
      idle += std::ranges::count(routes.experts, expert) == 0;
      single += std::ranges::count(routes.experts, expert) == 1;
    }
    ASSERT_TRUE(
        SameBits(Outputs(*cpu_, weights, input_.view().Rows(0, tokens), routes.view()).view(),
                 dense_.Chosen(routes.view()).view()));
  }
  EXPECT_GT(std::min(idle, single), 50);
}

TEST_F(ChoicesTest, AreFilledInByAnyDivisionOfTheExperts) {
  for (const auto& backend : {Cpu({.threads = 3}), Reference()}) {
    const Guarded whole = Outputs(*backend, file_.Load(*backend), input_.view(), routes_.view());
    for (const int share : {1, 5}) {
      Guarded outputs(kTokens * kUsed, kWidth);
      for (int first = 0; first < kExperts; first += share) {
        const int count = std::min(share, kExperts - first);
        RunInto(*backend, file_.Load(*backend, first, count), input_.view(), routes_.view(),
                outputs);
        const auto done = [&](int32_t id) { return id < first + count; };
        EXPECT_EQ(CountFinite(outputs.view()),
                  std::ranges::count_if(routes_.experts, done) * kWidth);
      }
      EXPECT_TRUE(SameBits(outputs.view(), whole.view()));
    }
  }
}

TEST_F(ChoicesTest, WithOtherIdsKeepTheirRowsAndWeightsAreNotRead) {
  int32_t ids[] = {2, INT32_MIN, 5, -1, INT32_MAX, kExperts, 3, 1};
  const Routes routes = {.experts = ids, .tokens = 4, .used = 2};
  const Guarded before(8, kWidth, random_);
  for (const auto& backend : {Cpu(), Reference()}) {
    Guarded outputs = before;
    RunInto(*backend, file_.Load(*backend, 3, 2), input_.view().Rows(0, 4), routes, outputs);
    for (int row = 0; row < 8; ++row) {
      EXPECT_EQ(
          static_cast<bool>(SameBits(outputs.view().Rows(row, 1), before.view().Rows(row, 1))),
          ids[row] != 3);
    }
  }
}

// On a back end with neither heads nor a vocabulary, and a workspace that is only just enough.
TEST_F(ChoicesTest, MayEachComeAsATokenOfItsOwn) {
  const auto worker = Must(MakeCpuBackend({.threads = 2}));
  Must(worker->ReserveWorkspace(
      {.rows = kTokens, .input_columns = kWidth, .experts = kExperts, .used_experts = kUsed}));
  const ExpertWeights weights = file_.Load(*worker);
  const Guarded expected = dense_.Chosen(routes_.view());
  EXPECT_TRUE(
      SameBits(Outputs(*worker, weights, input_.view(), routes_.view()).view(), expected.view()));

  std::vector<int32_t> tokens(kTokens * kUsed);
  for (int choice = 0; choice < kTokens * kUsed; ++choice) tokens[choice] = choice / kUsed;
  Guarded rows(kTokens * kUsed, kWidth);
  worker->GatherRows(input_.view(), tokens, rows.view());
  routes_.used = 1;
  EXPECT_TRUE(
      SameBits(Outputs(*worker, weights, rows.view(), routes_.view()).view(), expected.view()));
}

TEST_F(ChoicesTest, OfATokenThatIsNotFiniteAreTheOnlyOnesSpoiled) {
  input_.Row(7)[40] = NAN;
  for (const auto& backend : {Cpu(), Cpu({.mul_mat_q = false}), Reference()}) {
    const Guarded outputs = Outputs(*backend, file_.Load(*backend), input_.view(), routes_.view());
    EXPECT_EQ(CountFinite(outputs.view().Rows(7 * kUsed, kUsed)), 0);
    EXPECT_EQ(CountFinite(outputs.view()), (kTokens - 1) * kUsed * kWidth);
  }
}

}  // namespace
}  // namespace weft::testing::experts
