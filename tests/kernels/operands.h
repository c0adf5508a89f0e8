// Seeded operands for the kernels' tests and benchmarks.
#pragma once

#include <cstddef>
#include <vector>

#include "kernels/backend.h"
#include "kernels/quant/codec.h"
#include "kernels/reference/random_operands.h"

namespace weft::testing {

inline std::vector<TensorType> SupportedTypes() {
  std::vector<TensorType> types;
  for (const TensorTypeInfo& info : TensorTypes()) {
    if (info.supported) types.push_back(info.type);
  }
  return types;
}

// A matrix or a stack as a file holds it, and its values.
struct FileMatrix {
  FileMatrix(const WeightShape& shape, std::vector<std::byte> blocks)
      : shape(shape),
        bytes(std::move(blocks)),
        values(shape.matrices * shape.rows * shape.columns) {
    DecodeRow(shape.type, bytes.data(), values);
  }
  FileMatrix(const WeightShape& shape, Random& random)
      : FileMatrix(shape,
                   RandomBlocks(shape.type, shape.matrices * shape.rows * shape.columns, random)) {}

  // Some of a stack's matrices.
  FileMatrix Slice(int first, int count) const {
    WeightShape slice = shape;
    slice.matrices = count;
    const int64_t each = std::ssize(bytes) / shape.matrices;
    return {slice, {bytes.begin() + first * each, bytes.begin() + (first + count) * each}};
  }

  Weights Load(Backend& backend) const { return LoadRepeating(backend, shape, bytes).value(); }

  WeightShape shape;
  std::vector<std::byte> bytes;
  std::vector<float> values;
};

// Its rows' scales run from 2^-100 to 2^100. Each row begins with a block of zeros, which has the
// smallest scale there is.
inline FileMatrix Mxfp4OfEveryMagnitude(int columns, Random& random) {
  constexpr int kRows = 21;
  std::vector<std::byte> bytes;
  for (int row = 0; row < kRows; ++row) {
    bytes.resize(bytes.size() + Describe(TensorType::kMXFP4).block_bytes);
    for (int first = 32; first < columns; first += 32) {
      bytes.push_back(static_cast<std::byte>(28 + 10 * row - random() % 4));
      for (int i = 0; i < 16; ++i) bytes.push_back(static_cast<std::byte>(random()));
    }
  }
  return {{TensorType::kMXFP4, kRows, columns}, std::move(bytes)};
}

}  // namespace weft::testing
