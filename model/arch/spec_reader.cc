#include "model/arch/spec_reader.h"

#include <cmath>

#include "base/status.h"

namespace weft {
namespace {

int64_t RowsPerMatrix(const gguf::TensorInfo& tensor) {
  return tensor.shape.size() > 1 ? tensor.shape[1] : 1;
}

std::string FormatStack(int64_t matrices, int64_t rows, int64_t columns) {
  return fmt::format("{}{} rows of {}",
                     matrices == 1 ? "" : fmt::format("{} matrices of ", matrices), rows, columns);
}

}  // namespace

template <typename T>
T SpecReader::ValueOr(absl::StatusOr<T> result, T harmless) {
  Fail(result.status());
  return result.value_or(harmless);
}

int SpecReader::CheckedSize(std::string_view name, int64_t size) {
  constexpr int64_t kLargest = 1 << 30;
  if (size >= 1 && size <= kLargest) return static_cast<int>(size);
  Fail(InvalidArgument("{} is {}, but must be from 1 to {}", name, size, kLargest));
  return 1;
}

int SpecReader::Size(std::string_view key, std::optional<int> fallback) {
  return CheckedSize(Key(key), ValueOr<int64_t>(file_.metadata().Integer(Key(key), fallback), 1));
}

int64_t SpecReader::Integer(std::string_view key, int64_t fallback) {
  return ValueOr(file_.metadata().Integer(Key(key), fallback), fallback);
}

double SpecReader::Real(std::string_view key, std::optional<double> fallback) {
  const double value = ValueOr(file_.metadata().Real(Key(key), fallback), 1.0);
  if (!std::isfinite(value)) Fail(InvalidArgument("{} is {}", Key(key), value));
  return value;
}

double SpecReader::PositiveReal(std::string_view key, std::optional<double> fallback) {
  const double value = Real(key, fallback);
  if (value <= 0) Fail(InvalidArgument("{} is {}, but must be positive", Key(key), value));
  return value;
}

bool SpecReader::Bool(std::string_view key, bool fallback) {
  return ValueOr(file_.metadata().Bool(Key(key), fallback), fallback);
}

std::string_view SpecReader::String(std::string_view key, std::string_view fallback) {
  return ValueOr(file_.metadata().String(Key(key), fallback), fallback);
}

std::optional<bool> SpecReader::Listed(std::string_view key, int layer) {
  const auto entry = file_.metadata().values().find(Key(key));
  if (entry == file_.metadata().values().end() || !entry->second.is_array) return std::nullopt;
  const std::vector<bool> list = ValueOr(file_.metadata().Bools(Key(key)), {});
  if (layer < std::ssize(list)) return list[layer];
  Fail(InvalidArgument("{} has no entry for layer {}", Key(key), layer));
  return false;
}

std::string SpecReader::Block(int layer) { return fmt::format("blk.{}.", layer); }

const gguf::TensorInfo* SpecReader::Find(std::string_view tensor) {
  const gguf::TensorInfo* info = file_.Find(tensor);
  if (info == nullptr) Fail(NotFound("tensor {} is missing", tensor));
  return info;
}

int SpecReader::Rows(std::string_view tensor) {
  const gguf::TensorInfo* info = Find(tensor);
  return CheckedSize(fmt::format("the row count of {}", tensor), info ? RowsPerMatrix(*info) : 1);
}

TensorSpec SpecReader::Stack(const std::string& name, int matrices, int64_t rows, int64_t columns) {
  const gguf::TensorInfo* info = Find(name);
  if (info == nullptr) return {};
  const int64_t has_rows = RowsPerMatrix(*info);
  const int64_t has_matrices = info->rows() / has_rows;
  if (has_matrices != matrices || has_rows != rows || info->columns() != columns) {
    Fail(InvalidArgument("tensor {} has {}, but the model's settings call for {}", name,
                         FormatStack(has_matrices, has_rows, info->columns()),
                         FormatStack(matrices, rows, columns)));
  }
  if (!Describe(info->type).supported) {
    Fail(Unimplemented("tensor {} has type {}, which is not supported", name, Name(info->type)));
  }
  used_.insert(name);
  return {name, info->type, rows, columns, /*first_matrix=*/0, matrices};
}

LinearSpec SpecReader::Linear(const std::string& stem, int64_t rows, int64_t columns,
                              bool needs_bias) {
  LinearSpec linear = {.weight = Matrix(stem + ".weight", rows, columns)};
  if (needs_bias || Has(stem + ".bias")) linear.bias = Vector(stem + ".bias", rows);
  return linear;
}

std::optional<TensorSpec> SpecReader::Optional(const std::string& name, int64_t rows,
                                               int64_t columns) {
  return Has(name) ? std::optional(Matrix(name, rows, columns)) : std::nullopt;
}

void SpecReader::Ignore(std::string_view prefix) {
  for (const gguf::TensorInfo& tensor : file_.tensors()) {
    if (tensor.name.starts_with(prefix)) used_.insert(tensor.name);
  }
}

absl::Status SpecReader::Finish() const {
  WEFT_RETURN_IF_ERROR(status_);
  for (const gguf::TensorInfo& tensor : file_.tensors()) {
    if (!used_.contains(tensor.name)) {
      return Unimplemented("tensor {} has no role that Weft knows in this architecture",
                           tensor.name);
    }
  }
  return absl::OkStatus();
}

}  // namespace weft
