// A tensor as a block uses it, which may be only some rows of one in the file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/tensor_type.h"

namespace weft {

struct ExpertRange {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
  bool Has(int expert) const { return expert >= first && expert < end(); }
};

// A matrix, a vector as a matrix of one row, or some of a stack that has a matrix for each expert
// or head.
struct TensorSpec {
  // How each of its matrices comes from one of the file's: runs of rows, which may then be
  // transposed.
  struct Origin {
    TensorType type;
    int64_t rows;
    int64_t columns;
    int64_t first_row = 0;
    int64_t run = 0;
    int64_t period = 0;
    bool transposed = false;

    int64_t RowOf(int64_t row) const { return first_row + row / run * period + row % run; }
  };

  std::string name;
  TensorType type = TensorType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  int first_matrix = 0;
  int matrices = 1;
  std::optional<Origin> origin;  // Unless it is as the file has it.

  int64_t matrix_bytes() const { return rows * RowBytes(type, columns); }  // In GGUF's layout.

  TensorSpec Slice(ExpertRange experts) const;
  // `runs` runs of `run` rows, which start `period` rows apart. A single one can be cut again.
  TensorSpec Cut(int64_t first_row, int64_t run, int64_t runs = 1, int64_t period = 0) const;
  // Blocks cannot be transposed, so it becomes F16 unless it is F32.
  TensorSpec Transposed() const;
  // The file's matrices that it comes from.
  TensorSpec Stored() const;
};

}  // namespace weft
