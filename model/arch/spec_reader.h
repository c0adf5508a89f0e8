#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "model/gguf/model_file.h"
#include "model/spec.h"

namespace weft {

// Reads one model's settings and tensor table. It remembers the first error and returns harmless
// values after it, so that a family's description reads as a list of facts.
class SpecReader {
 public:
  SpecReader(const gguf::ModelFile& file, std::string_view architecture, int64_t served_context)
      : file_(file), prefix_(std::string(architecture) + "."), served_context_(served_context) {}

  // What the user asked for, or 0.
  int64_t served_context() const { return served_context_; }

  // Settings, by their keys without the architecture's prefix.
  int Size(std::string_view key, std::optional<int> fallback = {});  // At least 1.
  int64_t Integer(std::string_view key, int64_t fallback);
  double Real(std::string_view key, std::optional<double> fallback = {});  // Finite.
  double PositiveReal(std::string_view key, std::optional<double> fallback = {});
  bool Bool(std::string_view key, bool fallback);
  std::string_view String(std::string_view key, std::string_view fallback);
  // A layer's entry, if the setting is a list of booleans.
  std::optional<bool> Listed(std::string_view key, int layer);

  // Such as "blk.0.".
  static std::string Block(int layer);
  bool Has(std::string_view tensor) const { return file_.Find(tensor) != nullptr; }
  int Rows(std::string_view tensor);  // Of each matrix, if it is a stack.
  TensorSpec Stack(const std::string& name, int matrices, int64_t rows, int64_t columns);
  TensorSpec Matrix(const std::string& name, int64_t rows, int64_t columns) {
    return Stack(name, 1, rows, columns);
  }
  TensorSpec Vector(const std::string& name, int64_t length) { return Matrix(name, 1, length); }
  // `stem`.weight, and `stem`.bias if it is needed or there.
  LinearSpec Linear(const std::string& stem, int64_t rows, int64_t columns,
                    bool needs_bias = false);
  // A matrix or a vector that the file may lack.
  std::optional<TensorSpec> Optional(const std::string& name, int64_t rows, int64_t columns);
  // The tensors whose names start so do not affect the logits.
  void Ignore(std::string_view prefix);

  void Fail(const absl::Status& status) { status_.Update(status); }
  bool ok() const { return status_.ok(); }

  // The first error, or one naming a tensor that nobody asked for.
  absl::Status Finish() const;

 private:
  template <typename T>
  T ValueOr(absl::StatusOr<T> result, T harmless);
  int CheckedSize(std::string_view name, int64_t size);
  const gguf::TensorInfo* Find(std::string_view tensor);
  std::string Key(std::string_view key) const { return prefix_ + std::string(key); }

  const gguf::ModelFile& file_;
  std::string prefix_;
  int64_t served_context_;
  std::set<std::string> used_;
  absl::Status status_;
};

}  // namespace weft
