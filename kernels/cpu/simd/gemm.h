// The f32 matrix product behind float weights and attention.
#pragma once

#include <cstdint>

#include "base/float16.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu::WEFT_ISA {

template <typename Element>
struct Strided {
  Element* data;
  int64_t stride;

  Element* Row(int64_t row) const { return data + row * stride; }
  Strided From(int64_t row, int64_t column) const { return {Row(row) + column, stride}; }
};

// c[rows][width] = a[rows][depth] * b[depth][width], or c += that. `width` is a multiple of kLanes.
//
// Each output is one chain of fused multiply-adds in order of depth, so its bits depend neither on
// the tiling nor on how calls divide the depth.
template <typename Element>
struct Gemm {
  Strided<const float> a;
  Strided<const Element> b;
  Strided<float> c;
  int rows;
  int width;
  int64_t depth;
  bool accumulate = false;
  int64_t lookahead = 0;  // From an element of b to one that is wanted soon, which is prefetched.

  void Run() const {
    int row = 0;
    // Eight rows go as four and four: two alone would wait on their own additions.
    for (; rows - row > 8 || rows - row == 6; row += 6) Rows<6, 2>(row);
    for (; rows - row >= 4; row += 4) Rows<4, 2>(row);
    if (rows - row == 3) Rows<3, 2>(row);
    if (rows - row == 2) Rows<2, 4>(row);
    if (rows - row == 1) Rows<1, 8>(row);
  }

 private:
  static WEFT_INLINE Floats Widen(const float* from) { return LoadFloats(from); }
  static WEFT_INLINE Floats Widen(const Float16* from) { return FromFloat16(Load<Halves>(from)); }
  static WEFT_INLINE Floats Widen(const BFloat16* from) {
    return reinterpret_cast<Floats>(ZeroExtend(Load<Halves>(from)) << 16);
  }

  template <int kRows, int kVectors>
  void Rows(int row, int column = 0) const {
    for (; column + kVectors * kLanes <= width; column += kVectors * kLanes) {
      Tile<kRows, kVectors>(a.From(row, 0), b.From(0, column), c.From(row, column));
    }
    if constexpr (kVectors > 1) Rows<kRows, kVectors / 2>(row, column);
  }

  template <int kRows, int kVectors>
  void Tile(Strided<const float> left, Strided<const Element> right, Strided<float> out) const {
    Floats sums[kRows][kVectors];
    WEFT_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const float* sum = out.Row(i / kVectors) + i % kVectors * kLanes;
      sums[i / kVectors][i % kVectors] = accumulate ? LoadFloats(sum) : Floats{};
    }
    for (int64_t k = 0; k < depth; ++k) {
      __builtin_prefetch(right.Row(k) + lookahead);
      if (kVectors > 4) __builtin_prefetch(right.Row(k) + lookahead + 4 * kLanes);
      Floats columns[kVectors];
      WEFT_UNROLL
      for (int v = 0; v < kVectors; ++v) columns[v] = Widen(right.Row(k) + v * kLanes);
      WEFT_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Floats factor = Broadcast(left.Row(r)[k]);
        WEFT_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[r][v] = Fma(factor, columns[v], sums[r][v]);
      }
    }
    WEFT_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      Store(sums[i / kVectors][i % kVectors], out.Row(i / kVectors) + i % kVectors * kLanes);
    }
  }
};

}  // namespace weft::cpu::WEFT_ISA
