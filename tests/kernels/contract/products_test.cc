// Each operation is tied to the same back end's MatMul, which other tests tie to the reference.

#include <numbers>

#include "tests/kernels/contract/rig.h"
#include "tests/kernels/expert_inputs.h"

namespace weft::testing::contract::products {
namespace {

constexpr Activation kActivations[] = {Activation::kSilu, Activation::kGelu,
                                       Activation::kClampedSilu};

Guarded Multiplied(Rig& rig, const FileMatrix& matrix, ConstMatrix input,
                   const float* bias = nullptr) {
  const Weights weights = matrix.Load(*rig);
  const Matrix output = rig.Spoilt(input.rows, matrix.shape.rows);
  rig->MatMul({rig.Place(input)}, {{Product{&weights, output, bias}}});
  return rig.Read(output);
}

// As the models' papers have them.
double Activated(Activation activation, double gate, double up) {
  if (activation == Activation::kSilu) return gate / (1 + std::exp(-gate)) * up;
  if (activation == Activation::kGelu) {
    const double inner = std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * std::pow(gate, 3));
    return gate * (1 + std::tanh(inner)) / 2 * up;
  }
  gate = std::min(gate, 7.0);
  return gate / (1 + std::exp(-1.702 * gate)) * (std::clamp(up, -7.0, 7.0) + 1);
}

// The sigmoid errs by at most 8 roundoffs of 1, and as many other operations follow.
double ActivationError(double gate, double up) {
  return 16 * kRoundoff * std::abs(gate) * (std::abs(up) + 1);
}

Guarded Activated(Activation activation, Guarded gates, const Guarded& ups) {
  const Matrix all = gates.view().Reshaped(1);
  for (int64_t i = 0; i < all.rows; ++i) {
    all.data[i] = static_cast<float>(Activated(activation, all.data[i], ups.Row(0)[i]));
  }
  return gates;
}

Guarded Gated(Rig& rig, const FileMatrix& gate, const FileMatrix& up, Activation activation,
              ConstMatrix input) {
  const Weights weights[] = {gate.Load(*rig), up.Load(*rig)};
  const Matrix output = rig.Spoilt(input.rows, gate.shape.rows);
  rig->GatedMatMul({rig.Place(input)}, weights[0], weights[1], activation, output);
  return rig.Read(output);
}

void ExpectActivations(const MakeBackend& make, const FileMatrix& gate, const FileMatrix& up,
                       ConstMatrix input) {
  Rig rig(make, {.rows = input.rows, .input_columns = input.columns});
  const Guarded gates = Multiplied(rig, gate, input);
  const Guarded ups = Multiplied(rig, up, input);
  EXPECT_GT(Tokens::LargestNorm(gates.view().Reshaped(1)), kClampedLimit);
  for (const Activation activation : kActivations) {
    EXPECT_TRUE(Near(Gated(rig, gate, up, activation, input).view(),
                     Activated(activation, gates, ups).view(), [&](int64_t row, int64_t column) {
                       return ActivationError(gates.Row(row)[column], ups.Row(row)[column]);
                     }));
  }
}

TEST(ContractActivations, JoinTwoProductsWithTheSameBitsInAnyBatch) {
  Random random(1);
  const FileMatrix gate({TensorType::kQ4_0, 43, 96}, random);
  const Guarded input(19, 96, random);
  for (const TensorType type : {TensorType::kQ4_0, TensorType::kF16}) {
    const FileMatrix up({type, 43, 96}, random);
    for (const MakeBackend& make : BothKinds()) ExpectActivations(make, gate, up, input.view());
    ExpectActivations(UnderTest().without_mul_mat_q, gate, up, input.view());
    Rig first(FirstVariant(), {.rows = 19, .input_columns = 96});
    for (const Activation activation : kActivations) {
      const Guarded whole = Gated(first, gate, up, activation, input.view());
      for (const MakeBackend& make : UnderTest().variants) {
        Rig rig(make, {.rows = 2, .input_columns = 96});
        EXPECT_TRUE(SameBits(Gated(rig, gate, up, activation, input.view().Rows(5, 2)).view(),
                             whole.view().Rows(5, 2)));
      }
    }
  }
}

// Only one of the two products is infinite, with either sign.
TEST(ContractActivations, ClampNoInfinityAway) {
  const auto column = [](const std::vector<float>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    return FileMatrix({TensorType::kF32, 4, 1}, {bytes.begin(), bytes.end()});
  };
  const FileMatrix gate = column({1e30F, -1e30F, 1e-20F, 1e-20F});
  const FileMatrix up = column({1e-20F, 1e-20F, 1e30F, -1e30F});
  const float input = 1e20F;
  Rig rig(FirstVariant(), {.rows = 1, .input_columns = 32});
  for (const Activation activation : kActivations) {
    EXPECT_EQ(CountFinite(Gated(rig, gate, up, activation, {&input, 1, 1}).view()), 0);
  }
}

// Its matrices end inside a panel or a strip.
class ContractBiasedExperts : public ::testing::Test {
 protected:
  static constexpr int kExperts = 5;
  static constexpr int kUsed = 2;
  static constexpr int kTokens = 21;
  static constexpr int kInner = 21;
  static constexpr int kWidth = 72;
  static constexpr WorkspaceShape kShape = {
      .rows = kTokens, .input_columns = kWidth, .experts = kExperts, .used_experts = kUsed};

  // The first two experts and the rest are separate stacks.
  Guarded Run(const MakeBackend& make, int tokens, Residence residence = Residence::kDevice) {
    Rig rig(make, kShape);
    const Routes routes = {rig.Place(routes_.experts), nullptr, tokens, kUsed};
    const Matrix outputs = rig.Spoilt(routes.choices(), kWidth);
    FileExperts file = file_;
    for (FileMatrix* stack : {&file.gate, &file.up, &file.down}) stack->shape.residence = residence;
    std::vector<ExpertWeights> stacks;
    for (const auto& [first, count] : {std::pair{0, 2}, {2, 3}}) {
      ExpertWeights& experts = stacks.emplace_back(file.Load(*rig, first, count));
      experts.activation = Activation::kClampedSilu;
      experts.gate_biases = rig.Place(gate_biases_.view().Rows(first, count)).data;
      experts.up_biases = rig.Place(up_biases_.view().Rows(first, count)).data;
      experts.down_biases = rig.Place(down_biases_.view().Rows(first, count)).data;
      rig->RunExperts(rig.Place(input_.view().Rows(0, tokens)), routes, experts,
                      rig.Spoilt(routes.choices(), kInner), outputs);
    }
    return rig.Read(outputs);
  }

  // Each side rounds the inner row and sums its terms, whose weights are below 4.
  void ExpectDenseProducts(const MakeBackend& make) {
    const Guarded outputs = Run(make, kTokens);
    Rig rig(make, kShape);
    const double rounding = 2 * (UnderTest().operand_roundoff + 3 * kInner * kRoundoff);
    for (int expert = 0; expert < kExperts; ++expert) {
      const auto affine = [&](const FileMatrix& stack, ConstMatrix input, const Guarded& biases) {
        return Multiplied(rig, stack.Slice(expert, 1), input,
                          rig.Place(biases.view().Rows(expert, 1)).data);
      };
      const Guarded gates = affine(file_.gate, input_.view(), gate_biases_);
      const Guarded ups = affine(file_.up, input_.view(), up_biases_);
      const Guarded inner = Activated(Activation::kClampedSilu, gates, ups);
      const Guarded expected = affine(file_.down, inner.view(), down_biases_);
      for (int choice = 0; choice < kTokens * kUsed; ++choice) {
        if (routes_.experts[choice] != expert) continue;
        const int token = choice / kUsed;
        double error = 0;
        for (int i = 0; i < kInner; ++i) {
          error += ActivationError(gates.Row(token)[i], ups.Row(token)[i]) +
                   rounding * std::abs(inner.Row(token)[i]);
        }
        EXPECT_TRUE(
            Within(4 * error, outputs.view().Rows(choice, 1), expected.view().Rows(token, 1)));
      }
    }
  }

  Random random_{2};
  const FileExperts file_{{TensorType::kF16, kInner, kWidth, kExperts}, random_};
  const HostRoutes routes_ = RandomRoutes(kTokens, kExperts, kUsed, 0.3F, random_);
  const Guarded input_{kTokens, kWidth, random_, 0.5F};
  const Guarded gate_biases_{kExperts, kInner, random_, 2};
  const Guarded up_biases_{kExperts, kInner, random_, 2};
  const Guarded down_biases_{kExperts, kWidth, random_, 9};
};

TEST_F(ContractBiasedExperts, AreDenseProductsWithTheirOwnBiases) {
  for (const MakeBackend& make : BothKinds()) ExpectDenseProducts(make);
}

TEST_F(ContractBiasedExperts, HaveTheSameBitsInAnyBatchWhereverTheyAre) {
  const Guarded whole = Run(FirstVariant(), kTokens);
  std::vector<MakeBackend> variants = UnderTest().variants;
  variants.push_back(UnderTest().without_mul_mat_q);
  for (const MakeBackend& make : variants) {
    for (const Residence residence : {Residence::kDevice, Residence::kHost}) {
      for (const int tokens : {1, 7, kTokens}) {
        EXPECT_TRUE(SameBits(Run(make, tokens, residence).view(), whole.view()));
      }
    }
  }
}

Guarded ByHeads(const MakeBackend& make, const FileMatrix& stack, ConstMatrix input) {
  const int heads = stack.shape.matrices;
  Rig rig(make, {.rows = input.rows,
                 .input_columns = stack.shape.columns,
                 .heads = heads,
                 .kv_heads = 1,
                 .head_size = 576,
                 .pages = 1,
                 .latent_size = 512});
  const Weights weights = stack.Load(*rig);
  const Matrix output = rig.Spoilt(input.rows, heads * stack.shape.rows);
  rig->HeadMatMul(rig.Place(input), weights, output);
  return rig.Read(output);
}

// Of the first, a middle and the last head.
void ExpectEachHeadsProduct(const MakeBackend& make, const FileMatrix& stack, ConstMatrix input,
                            const Guarded& output) {
  const WeightShape& shape = stack.shape;
  Rig rig(make, {.rows = input.rows, .input_columns = shape.columns});
  for (const int head : {0, shape.matrices / 2, shape.matrices - 1}) {
    Guarded part(input.rows, shape.columns);
    Guarded actual(input.rows, shape.rows);
    for (int64_t row = 0; row < input.rows; ++row) {
      std::copy_n(input.Row(row) + head * shape.columns, shape.columns, part.Row(row));
      std::copy_n(output.Row(row) + head * shape.rows, shape.rows, actual.Row(row));
    }
    EXPECT_TRUE(SameBits(actual.view(), Multiplied(rig, stack.Slice(head, 1), part.view()).view()))
        << Name(shape.type) << ", head " << head << ", " << input.rows << " tokens";
  }
}

TEST(ContractHeadMatMul, IsAProductForEachHeadOfAnyType) {
  Random random(3);
  for (const TensorType type : SupportedTypes()) {
    const FileMatrix stack({type, 24, type == TensorType::kF16 ? 512 : 256, 3}, random);
    const Guarded input = InputWithOutliers(2, 3 * stack.shape.columns, random);
    for (const MakeBackend& make : BothKinds()) {
      ExpectEachHeadsProduct(make, stack, input.view(), ByHeads(make, stack, input.view()));
    }
  }
}

// The last shape takes several waves or passes.
TEST(ContractHeadMatMul, HasTheSameBitsInAnyBatch) {
  Random random(4);
  for (const auto& [heads, tokens] : {std::pair{20, 11}, {3, 19}, {2, 131}, {65, 130}}) {
    const FileMatrix stack({TensorType::kQ8_0, heads > 3 ? 5 : 136, 32, heads}, random);
    const Guarded input = InputWithOutliers(tokens, int64_t{heads} * 32, random);
    const Guarded whole = ByHeads(FirstVariant(), stack, input.view());
    ExpectEachHeadsProduct(FirstVariant(), stack, input.view(), whole);
    const int count = heads > 20 ? 1 : tokens - 1;
    for (const MakeBackend& make : UnderTest().variants) {
      EXPECT_TRUE(SameBits(ByHeads(make, stack, input.view().Rows(tokens - count, count)).view(),
                           whole.view().Rows(tokens - count, count)));
    }
  }
}

TEST(ContractHeadMatMul, SpoilsOnlyTheHeadThatIsNotFiniteAlsoWithoutMulMatQ) {
  Random random(5);
  const FileMatrix stack({TensorType::kF16, 24, 40, 3}, random);
  Guarded input(4, 120, random);
  const Guarded clean = ByHeads(FirstVariant(), stack, input.view());
  input.Row(3)[119] = INFINITY;
  for (const MakeBackend& make : {FirstVariant(), UnderTest().without_mul_mat_q}) {
    const Guarded output = ByHeads(make, stack, input.view());
    const ConstMatrix heads = output.view().Reshaped(24);
    EXPECT_TRUE(SameBits(heads.Rows(0, 11), clean.view().Reshaped(24)));
    EXPECT_EQ(CountFinite(heads.Rows(11, 1)), 0);
  }
}

}  // namespace
}  // namespace weft::testing::contract::products
