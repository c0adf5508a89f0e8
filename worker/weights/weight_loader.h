#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "model/spec.h"
#include "worker/weights/tensor_source.h"
#include "worker/weights/weight_shelf.h"

namespace weft {

// An f32 vector, or a matrix row by row, in a back end's memory, or nothing.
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

// Reads single rows of a matrix that is not loaded, as f32.
class RowReader {
 public:
  RowReader(const TensorSpec& spec, TensorReader reader)
      : type_(spec.type), reader_(std::move(reader)), encoded_(RowBytes(spec.type, spec.columns)) {}

  absl::Status Read(int64_t row, std::span<float> values);

 private:
  TensorType type_;
  TensorReader reader_;
  std::vector<std::byte> encoded_;
};

struct LoadObservers {
  LoadObserver fetched = [](int64_t) { return absl::OkStatus(); };
  LoadObserver loaded = fetched;
  LoadObserver kept = fetched;  // Bytes that were on the shelf. They count as loaded too.
};

// Moves tensors from their source to a back end. It remembers the first error and returns empty
// values after it, so that a block's constructor is a plain list of its tensors.
class WeightLoader {
 public:
  // With a shelf, matrices are borrowed from it.
  WeightLoader(TensorSource& tensors, Backend& backend, LoadObservers observers = {},
               WeightShelf* shelf = nullptr)
      : tensors_(tensors), backend_(backend), observers_(std::move(observers)), shelf_(shelf) {}

  Backend& backend() const { return backend_; }

  Weights LoadMatrix(const TensorSpec& spec, Residence residence = Residence::kDevice);
  // The pieces in which to load a slice of a stack, so that those on the shelf can be borrowed.
  std::vector<ExpertRange> Divide(const TensorSpec& slice, Residence residence) const;
  RowReader OpenRows(const TensorSpec& spec);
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
  TensorReader Open(const TensorSpec& spec);

  TensorSource& tensors_;
  Backend& backend_;
  LoadObservers observers_;
  WeightShelf* shelf_;
  absl::Status status_;
};

}  // namespace weft
