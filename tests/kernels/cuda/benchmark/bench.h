// What the sections of the CUDA benchmark share: random operands, a clock and the report.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/cuda/device/types.h"
#include "kernels/cuda/runtime/stream.h"

namespace weft::cuda::benchmark {

// Any failure ends the program, with its message.
void Require(const absl::Status& status);
template <typename T>
T Require(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

// Normal values in device memory.
struct Activations {
  Buffer memory;
  int64_t columns = 0;

  Matrix Rows(int64_t rows) const {
    return {reinterpret_cast<float*>(memory.get()), rows, columns};
  }
};

class Bench {
 public:
  // If `small`, sections take shapes that an emulator can run, and each figure is timed once.
  explicit Bench(bool small);

  Stream& stream() { return *stream_; }
  bool small() const { return small_; }
  bool emulated() const { return stream_->gpu().name.starts_with("Emulated"); }
  // The fastest is first.
  const std::vector<Path>& paths() const { return paths_; }

  Activations RandomRows(int64_t rows, int64_t columns);
  Buffer RandomHalves(int64_t count, float deviation);

  // The median time of one `work(i)`, in a graph of `repeats` of them. Each i should have operands
  // that the ones just before it have not left in the L2 cache.
  double Microseconds(int repeats, absl::FunctionRef<void(int)> work);
  // For `work` that waits, and so cannot be in a graph. It is queued while `before` keeps the GPU
  // busy, and timed from the end of that until it has returned.
  double MicrosecondsAfter(absl::FunctionRef<void()> before, absl::FunctionRef<void()> work);

  // "Hopper 57.0, portable 61.2", of what `measure` gives for each index of paths().
  std::string OnEachPath(absl::FunctionRef<double(size_t)> measure);
  // Prints a row of tools/gpu_check.sh's table, with tabs between its fields.
  void Report(std::string_view figure, std::string_view result, std::string_view target = "");

 private:
  Buffer Repeated(std::span<const std::byte> pattern, int64_t bytes);

  const bool small_;
  const std::unique_ptr<Stream> stream_;
  std::vector<Path> paths_;
};

// The sections.
void MeasureProducts(Bench& bench);
void MeasureExperts(Bench& bench);
void MeasureAttention(Bench& bench);
void MeasureMixers(Bench& bench);
void MeasureSampling(Bench& bench);

}  // namespace weft::cuda::benchmark
