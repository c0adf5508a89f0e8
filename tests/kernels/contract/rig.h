// The tests of this folder hold for any back end. Each program that links them names its own.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "tests/kernels/family.h"

namespace weft::testing::contract {

struct Subject {
  // With other threads, instructions or paths. They all give the same bits.
  std::vector<MakeBackend> variants;
  MakeBackend without_mul_mat_q;
  // The relative error of rounding a float operand of a product.
  double operand_roundoff = 0;
};

// The program defines it.
Subject UnderTest();

inline MakeBackend FirstVariant() { return UnderTest().variants.front(); }

// The subject's first variant, and the reference.
inline std::vector<MakeBackend> BothKinds() { return {FirstVariant(), MakeReferenceBackend}; }

// A back end with no more workspace than it asks for, and operands in its memory. Those lie between
// NaNs: reading outside one spoils a result, and writing outside it fails the test.
class Rig {
 public:
  Rig(const MakeBackend& make, const WorkspaceShape& shape) : backend_(make()) {
    Must(backend_->ReserveWorkspace(shape));
  }

  ~Rig() {
    for (const std::byte* guard : guards_) EXPECT_EQ(Read(guard, kGuardBytes), Nans(kGuardBytes));
  }

  Backend& operator*() { return *backend_; }
  Backend* operator->() { return backend_.get(); }

  // NaNs, as f32 or as f16.
  std::byte* Spoilt(int64_t bytes) {
    std::byte* data =
        buffers_.emplace_back(Must(backend_->Allocate(bytes + 2 * kGuardBytes))).get();
    backend_->Upload(Nans(bytes + 2 * kGuardBytes), data);
    guards_.insert(guards_.end(), {data, data + kGuardBytes + bytes});
    return data + kGuardBytes;
  }
  Matrix Spoilt(int64_t rows, int64_t columns) {
    return {reinterpret_cast<float*>(Spoilt(rows * columns * 4)), rows, columns};
  }

  template <typename T>
  T* Place(const std::vector<T>& values) {
    std::byte* data = Spoilt(std::ssize(values) * int64_t{sizeof(T)});
    backend_->Upload(std::as_bytes(std::span(values)), data);
    return reinterpret_cast<T*>(data);
  }
  Matrix Place(ConstMatrix host) {
    const Matrix placed = Spoilt(host.rows, host.columns);
    Write(host, placed.data);
    return placed;
  }

  void Write(ConstMatrix host, float* to) {
    backend_->Upload(std::as_bytes(std::span(host.data, host.Row(host.rows))), to);
  }

  template <typename T>
  std::vector<T> Read(const T* data, int64_t count) {
    std::vector<T> values(count);
    EXPECT_OK(backend_->Download(data, std::as_writable_bytes(std::span(values))));
    return values;
  }
  Guarded Read(ConstMatrix matrix) {
    Guarded host(matrix.rows, matrix.columns);
    std::ranges::copy(Read(matrix.data, matrix.rows * matrix.columns), host.Row(0));
    return host;
  }

 private:
  static constexpr int64_t kGuardBytes = 256;  // Operands are aligned as buffers are.

  static std::vector<std::byte> Nans(int64_t bytes) { return std::vector(bytes, std::byte{0xFF}); }

  const std::unique_ptr<Backend> backend_;
  std::vector<Buffer> buffers_;
  std::vector<const std::byte*> guards_;
};

inline ::testing::AssertionResult Within(double tolerance, ConstMatrix actual,
                                         ConstMatrix expected) {
  return Near(actual, expected, [&](int64_t, int64_t) { return tolerance; });
}

inline constexpr float kNotFinite[] = {NAN, INFINITY, -INFINITY};

}  // namespace weft::testing::contract
