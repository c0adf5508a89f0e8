#include "worker/weights/derived_tensor.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/quant/codec.h"

namespace weft {
namespace {

// Each matrix that it reads has `rows` rows.
TensorReader ReadRuns(const TensorSpec::Origin& origin, int64_t rows, TensorReader stored) {
  return [origin, rows, stored = std::move(stored)](int64_t offset, std::span<std::byte> into) {
    const int64_t row_bytes = RowBytes(origin.type, origin.columns);
    const int64_t run_bytes = origin.run * row_bytes;
    while (!into.empty()) {
      const int64_t row = offset / row_bytes;
      const int64_t stored_row = row / rows * origin.rows + origin.RowOf(row % rows);
      const int64_t bytes = std::min(run_bytes - offset % run_bytes, std::ssize(into));
      WEFT_RETURN_IF_ERROR(stored(stored_row * row_bytes + offset % row_bytes, into.first(bytes)));
      into = into.subspan(bytes);
      offset += bytes;
    }
    return absl::OkStatus();
  };
}

absl::StatusOr<std::vector<std::byte>> TransposeMatrix(const TensorSpec& spec,
                                                       const TensorReader& runs, int64_t matrix) {
  const TensorType type = spec.origin->type;
  std::vector<std::byte> encoded(spec.columns * RowBytes(type, spec.rows));
  WEFT_RETURN_IF_ERROR(runs(matrix * std::ssize(encoded), encoded));
  std::vector<float> values(spec.columns * spec.rows);
  DecodeRow(type, encoded.data(), values);
  std::vector<float> transposed(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    transposed[i % spec.rows * spec.columns + i / spec.rows] = values[i];
  }
  encoded.resize(spec.matrix_bytes());
  EncodeRow(spec.type, transposed, encoded.data());
  return encoded;
}

}  // namespace

TensorReader DeriveTensor(const TensorSpec& spec, TensorReader stored) {
  if (!spec.origin->transposed) return ReadRuns(*spec.origin, spec.rows, std::move(stored));
  return [spec, runs = ReadRuns(*spec.origin, spec.columns, std::move(stored))](
             int64_t offset, std::span<std::byte> into) -> absl::Status {
    while (!into.empty()) {
      WEFT_ASSIGN_OR_RETURN(const std::vector<std::byte> matrix,
                            TransposeMatrix(spec, runs, offset / spec.matrix_bytes()));
      const std::span rest = std::span(matrix).subspan(offset % spec.matrix_bytes());
      const size_t bytes = std::min(rest.size(), into.size());
      std::copy_n(rest.begin(), bytes, into.begin());
      into = into.subspan(bytes);
      offset += static_cast<int64_t>(bytes);
    }
    return absl::OkStatus();
  };
}

}  // namespace weft
