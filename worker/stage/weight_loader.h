#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "model/gguf/model_file.h"
#include "model/spec.h"

namespace weft {

// An f32 vector in a back end's memory, or nothing.
struct DeviceVector {
  Buffer buffer;

  const float* data() const { return reinterpret_cast<const float*>(buffer.get()); }
};

struct Linear {
  Weights weights;
  DeviceVector bias;

  Product Into(Matrix output) const { return {&weights, output, bias.data()}; }
  Product Onto(Matrix output) const { return {&weights, output, bias.data(), true}; }
};

// Told of each piece of weights that is read, from any thread. An error stops the loading.
using LoadObserver = std::function<absl::Status(int64_t bytes)>;

// Moves tensors from a model file to a back end. It remembers the first error and returns empty
// values after it, so that a block's constructor is a plain list of its tensors.
class WeightLoader {
 public:
  WeightLoader(const gguf::ModelFile& file, Backend& backend, LoadObserver observer)
      : file_(file), backend_(backend), observer_(std::move(observer)) {}

  Weights LoadMatrix(const TensorSpec& spec);
  DeviceVector LoadVector(const std::optional<TensorSpec>& spec);
  Linear LoadLinear(const LinearSpec& spec) {
    return {LoadMatrix(spec.weight), LoadVector(spec.bias)};
  }
  std::vector<float> LoadOnHost(const std::optional<TensorSpec>& spec);
  Buffer Allocate(int64_t bytes);

  const absl::Status& status() const { return status_; }

 private:
  template <typename T>
  T Keep(absl::StatusOr<T> result);

  const gguf::ModelFile& file_;
  Backend& backend_;
  LoadObserver observer_;
  absl::Status status_;
};

// Reads one row of a tensor from the file, as f32. `encoded` is scratch.
absl::Status ReadRow(const gguf::ModelFile& file, const gguf::TensorInfo& tensor, int64_t row,
                     std::vector<std::byte>& encoded, std::span<float> values);

}  // namespace weft
