// Back ends and guarded matrices for the kernels' tests.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"
#include "tests/kernels/operands.h"
#include "tests/support/status.h"

namespace weft::testing {

inline constexpr double kRoundoff = 0x1p-24;  // The relative error of one f32 operation.

inline constexpr WorkspaceShape kTestWorkspace = {.rows = 512,
                                                  .input_columns = 2880,
                                                  .heads = 64,
                                                  .kv_heads = 8,
                                                  .head_size = 256,
                                                  .pages = 1024,
                                                  .vocabulary = 4096,
                                                  .experts = 128,
                                                  .used_experts = 8};

inline std::unique_ptr<Backend> Reserved(std::unique_ptr<Backend> backend) {
  Must(backend->ReserveWorkspace(kTestWorkspace));
  return backend;
}

inline std::unique_ptr<Backend> Reference() { return Reserved(MakeReferenceBackend()); }

inline std::unique_ptr<Backend> Cpu(const CpuOptions& options = {}) {
  return Reserved(Must(MakeCpuBackend(options)));
}

inline std::unique_ptr<Backend> PortableCpu() { return Cpu({.instruction_set = kPortableSet}); }

// A matrix of NaNs between two regions of NaNs. Reading outside it spoils a result, and writing
// outside it fails the test.
class Guarded {
 public:
  Guarded(int64_t rows, int64_t columns)
      : rows_(rows),
        columns_(columns),
        storage_(rows * columns + 2 * kGuard, std::bit_cast<float>(kPoison)) {}
  Guarded(int64_t rows, int64_t columns, Random& random, float deviation = 1)
      : Guarded(rows, columns) {
    FillNormal(view(), random, deviation);
  }
  Guarded(const Guarded&) = default;

  ~Guarded() {
    const auto intact = [](float x) { return std::bit_cast<uint32_t>(x) == kPoison; };
    EXPECT_TRUE(std::all_of(storage_.begin(), storage_.begin() + kGuard, intact));
    EXPECT_TRUE(std::all_of(storage_.end() - kGuard, storage_.end(), intact));
  }

  Matrix view() { return {&storage_[kGuard], rows_, columns_}; }
  ConstMatrix view() const { return {&storage_[kGuard], rows_, columns_}; }
  float* Row(int64_t row) { return view().Row(row); }
  const float* Row(int64_t row) const { return view().Row(row); }
  void Fill(float value) { std::fill(Row(0), Row(rows_), value); }

 private:
  static constexpr int kGuard = 67;  // Odd, so that the matrix is not aligned for vectors.
  static constexpr uint32_t kPoison = 0x7FA5A5A5;  // Signalling: any arithmetic changes it.

  int64_t rows_;
  int64_t columns_;
  std::vector<float> storage_;
};

// Some blocks get a remainder, and most do not.
inline Guarded InputWithOutliers(int64_t rows, int64_t columns, Random& random) {
  Guarded input(rows, columns, random);
  for (int64_t i = 0; i < 2 * rows; ++i) input.Row(0)[random() % (rows * columns)] *= 50;
  return input;
}

// `accept(row, column)` holds for every element.
template <typename Accept>
::testing::AssertionResult Everywhere(ConstMatrix actual, ConstMatrix expected, Accept accept) {
  for (int64_t row = 0; row < actual.rows; ++row) {
    for (int64_t column = 0; column < actual.columns; ++column) {
      if (accept(row, column)) continue;
      return ::testing::AssertionFailure()
             << "element " << row << ", " << column << " of " << actual.rows << " by "
             << actual.columns << " is " << actual.Row(row)[column] << ", not "
             << expected.Row(row)[column];
    }
  }
  return ::testing::AssertionSuccess();
}

template <typename Tolerance>
::testing::AssertionResult Near(ConstMatrix actual, ConstMatrix expected, Tolerance tolerance) {
  return Everywhere(actual, expected, [&](int64_t row, int64_t column) {
    return std::abs(actual.Row(row)[column] - expected.Row(row)[column]) <= tolerance(row, column);
  });
}

// And finite, so that two unwritten matrices do not pass.
inline ::testing::AssertionResult SameBits(ConstMatrix actual, ConstMatrix expected) {
  return Everywhere(actual, expected, [&](int64_t row, int64_t column) {
    const float value = actual.Row(row)[column];
    return std::isfinite(value) &&
           std::bit_cast<uint32_t>(value) == std::bit_cast<uint32_t>(expected.Row(row)[column]);
  });
}

inline int64_t CountFinite(ConstMatrix matrix) {
  return std::count_if(matrix.data, matrix.Row(matrix.rows),
                       [](float x) { return std::isfinite(x); });
}

inline std::string TypeName(const ::testing::TestParamInfo<TensorType>& test) {
  return std::string(Name(test.param));
}

}  // namespace weft::testing
