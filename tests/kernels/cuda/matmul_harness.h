// What the tests of the CUDA matrix products share: a multiplier to call, and error bounds.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "kernels/cuda/matmul/multiplier.h"
#include "tests/kernels/cuda/harness.h"

namespace weft::testing::cuda_matmul {

inline constexpr double kHalfRoundoff = 0x1p-11;

// A multiplier with no more workspace than it asks for, and operands in host memory.
class Bench {
 public:
  Bench(cuda::Stream& stream, cuda::Path path, int64_t tokens, int64_t columns,
        bool mul_mat_q = true)
      : stream(stream), multiplier(stream, path, mul_mat_q, /*threads=*/1) {
    Must(multiplier.ReserveWorkspace({.rows = tokens, .input_columns = columns}));
  }

  Weights Load(const FileMatrix& matrix) {
    return Must(multiplier.Load(matrix.shape, Repeating(matrix.bytes)));
  }

  Guarded Multiply(const Weights& weights, ConstMatrix input) {
    const OnDevice rows(stream, input);
    const OnDevice output(stream, input.rows, weights.shape.rows);
    multiplier.Multiply({rows.view()}, {{Product{&weights, output.view()}}});
    return output.Read();
  }
  Guarded Multiply(const FileMatrix& matrix, ConstMatrix input) {
    return Multiply(Load(matrix), input);
  }

  Guarded MultiplyGated(const Weights& gate, const Weights& up, ConstMatrix input) {
    const OnDevice rows(stream, input);
    const OnDevice output(stream, input.rows, gate.shape.rows);
    multiplier.MultiplyGated({rows.view()}, gate, up, Activation::kSilu, output.view());
    return output.Read();
  }

  cuda::Stream& stream;
  cuda::Multiplier multiplier;
};

class OnEveryPath : public ::testing::Test {
 protected:
  Random random_{1};
  const std::unique_ptr<cuda::Stream> stream_ = OpenStream();
  const std::vector<cuda::Path> paths_ = Paths(*stream_);
};

class OfEveryType : public OnEveryPath, public ::testing::WithParamInterface<TensorType> {
 protected:
  const TensorType type_ = GetParam();
};

inline std::string NameOf(const ::testing::TestParamInfo<TensorType>& test) {
  return std::string(Name(test.param));
}

inline FileMatrix Encoded(TensorType type, ConstMatrix values) {
  std::vector<std::byte> bytes(values.rows * RowBytes(type, values.columns));
  EncodeRow(type, {values.data, values.Row(values.rows)}, bytes.data());
  return {{type, values.rows, values.columns}, std::move(bytes)};
}

inline Guarded ReferenceProduct(const FileMatrix& matrix, ConstMatrix input) {
  const std::unique_ptr<Backend> reference = MakeReferenceBackend();
  Must(reference->ReserveWorkspace({.input_columns = input.columns}));
  const Weights weights = matrix.Load(*reference);
  Guarded output(input.rows, matrix.shape.rows);
  reference->MatMul({input}, {{Product{&weights, output.view()}}});
  return output;
}

inline double LargestMagnitude(const float* values, int64_t count) {
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max<double>(largest, std::abs(values[i]));
  return largest;
}

// How far each decoded weight may be from its value. It is rounded to f16, and in a block of 256 so
// are its group's scale and minimum. Random levels span half their range or more, which bounds
// scale * level by 4 and the minimum by 5 times the run's largest weight. A subnormal f16 errs by
// 2^-39 of a float row's largest weight, or 2^-21 of what a quantized row's scales reach: under 8
// times it.
inline std::vector<double> WeightErrors(const FileMatrix& matrix) {
  const auto& [type, rows, columns, matrices, residence] = matrix.shape;
  const int block_size = Describe(type).block_size;
  const bool has_group_minimums =
      type == TensorType::kQ2_K || type == TensorType::kQ4_K || type == TensorType::kQ5_K;
  std::vector<double> errors(rows * columns);
  for (int64_t first = 0; first < rows * columns; first += columns) {
    const double floor =
        LargestMagnitude(&matrix.values[first], columns) * (block_size == 1 ? 0x1p-39 : 0x1p-18);
    for (int64_t i = first; i < first + columns; ++i) {
      const double weight = std::abs(matrix.values[i]);
      const double scales = has_group_minimums ? 9 * LargestMagnitude(&matrix.values[i & ~31], 32)
                            : block_size > 32  ? weight * (1 + kHalfRoundoff)
                                               : 0;
      errors[i] = (weight + scales) * kHalfRoundoff + floor;
    }
  }
  return errors;
}

// An activation is rounded to f16 as a float weight is. A step of the tensor cores truncates 17
// terms at 2^-24 of the largest and then their sum: under 2^-19 of their magnitudes.
inline ::testing::AssertionResult NearReference(ConstMatrix output, const FileMatrix& matrix,
                                                ConstMatrix input, double input_roundoffs = 0) {
  const int64_t columns = input.columns;
  const std::vector<double> errors = WeightErrors(matrix);
  const double relative = kHalfRoundoff + input_roundoffs * kRoundoff +
                          (static_cast<double>(columns) / 16 + 16) * 0x1p-19;
  std::vector<double> floors(input.rows);
  for (int64_t token = 0; token < input.rows; ++token) {
    floors[token] = LargestMagnitude(input.Row(token), columns) * 0x1p-39;
  }
  return Near(output, ReferenceProduct(matrix, input).view(), [&](int64_t token, int64_t row) {
    double bound = 0;
    for (int64_t i = 0; i < columns; ++i) {
      const double x = std::abs(input.Row(token)[i]);
      const double error = errors[row * columns + i];
      const double weight = std::abs(matrix.values[row * columns + i]) + error;
      bound += x * error + weight * (x * relative + floors[token]);
    }
    return bound;
  });
}

}  // namespace weft::testing::cuda_matmul
