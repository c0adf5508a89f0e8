#include "tests/kernels/contract/rig.h"

namespace weft::testing::contract::elementwise {
namespace {

constexpr Elementwise kOperations[] = {Elementwise::kAdd, Elementwise::kSigmoidGate,
                                       Elementwise::kSiluGate, Elementwise::kTanh};
constexpr float kScale = 2.5F;

Guarded Applied(const MakeBackend& make, Elementwise operation, ConstMatrix operand,
                ConstMatrix target) {
  Rig rig(make, {.rows = target.rows, .input_columns = 32});
  const Matrix placed = rig.Place(target);
  rig->Apply(operation, operand.data == target.data ? placed : rig.Place(operand), kScale, placed);
  return rig.Read(placed);
}

double Expected(Elementwise operation, double x, double target) {
  if (operation == Elementwise::kAdd) return target + kScale * x;
  if (operation == Elementwise::kTanh) return kScale * std::tanh(x);
  return target * (1 + std::tanh(x / 2)) / 2 * (operation == Elementwise::kSiluGate ? x : 1);
}

// A sigmoid errs by at most 8 roundoffs of 1, and a tanh by twice that.
TEST(ContractApply, MatchesTheLibraryWithTheSameBitsInAnyBatch) {
  Random random(1);
  const Guarded target(9, 301, random);
  for (const float deviation : {1.F, 60.F}) {
    const Guarded operand(9, 301, random, deviation);
    for (const Elementwise operation : kOperations) {
      Guarded expected = target;
      for (int i = 0; i < 9 * 301; ++i) {
        float& value = expected.Row(0)[i];
        value = static_cast<float>(Expected(operation, operand.Row(0)[i], value));
      }
      const auto tolerance = [&](int64_t row, int64_t column) {
        return 20 * kRoundoff * (kScale + std::abs(target.Row(row)[column])) *
               (1 + std::abs(operand.Row(row)[column]));
      };
      for (const MakeBackend& make : BothKinds()) {
        EXPECT_TRUE(Near(Applied(make, operation, operand.view(), target.view()).view(),
                         expected.view(), tolerance));
      }
      const Guarded whole = Applied(FirstVariant(), operation, operand.view(), target.view());
      for (const MakeBackend& make : UnderTest().variants) {
        EXPECT_TRUE(SameBits(
            Applied(make, operation, operand.view().Rows(3, 5), target.view().Rows(3, 5)).view(),
            whole.view().Rows(3, 5)));
      }
    }
  }
}

TEST(ContractApply, WorksInPlaceAndSaturatesNothingThatIsNotFinite) {
  Random random(2);
  Guarded operand(2, 37, random);
  std::ranges::copy(kNotFinite, operand.Row(1) + 34);
  const Guarded ones = [] {
    Guarded matrix(2, 37);
    matrix.Fill(1);
    return matrix;
  }();
  for (const MakeBackend& make : BothKinds()) {
    for (const Elementwise operation : kOperations) {
      const Guarded output = Applied(make, operation, operand.view(), ones.view());
      EXPECT_EQ(CountFinite(output.view()), 2 * 37 - 3);
      const ConstMatrix row = operand.view().Rows(0, 1);
      EXPECT_TRUE(
          SameBits(Applied(make, operation, row, row).view(),
                   Applied(make, operation, row, Guarded(operand).view().Rows(0, 1)).view()));
    }
  }
}

TEST(ContractJoinRows, PutsEachRowBesideItsPartner) {
  Random random(3);
  for (const auto& [columns, more] : {std::pair{1, 2}, {64, 512}, {131, 7}}) {
    const Guarded left(5, columns, random);
    const Guarded right(5, more, random);
    Rig rig(FirstVariant(), {.rows = 1, .input_columns = 32});
    const Matrix output = rig.Spoilt(5, columns + more);
    rig->JoinRows(rig.Place(left.view()), rig.Place(right.view()), output);
    const Guarded joined = rig.Read(output);
    for (int row = 0; row < 5; ++row) {
      EXPECT_TRUE(SameBits({joined.Row(row), 1, columns}, left.view().Rows(row, 1)));
      EXPECT_TRUE(SameBits({joined.Row(row) + columns, 1, more}, right.view().Rows(row, 1)));
    }
  }
}

}  // namespace
}  // namespace weft::testing::contract::elementwise
