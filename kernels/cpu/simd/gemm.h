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

// c[rows][width] = a[rows][depth] * b[depth][width], or c += that.
//
// Each output is one chain of fused multiply-adds in order of depth, so its bits depend neither on
// the tiling nor on how calls divide the depth.
template <typename Element>
struct Gemm {
  static constexpr int kWidthMultiple = kLanes < 8 ? kLanes : 8;

  Strided<const float> a;
  Strided<const Element> b;
  Strided<float> c;
  int rows;
  int width;
  int64_t depth;
  bool accumulate = false;
  int64_t lookahead = 0;  // From an element of b to one that is wanted soon, which is prefetched.

  void Run() const {
    constexpr int kAcross = kRegisters / 8;
    int row = 0;
    // Fewer chains than eight would wait on their own additions.
    if constexpr (kStrips == 1) {
      for (; width == kLanes && rows - row >= 12; row += 12) Rows<12, 1>(row);
    }
    for (; rows - row > 8 || rows - row == 6; row += 6) Rows<6, kAcross>(row);
    for (; rows - row >= 4; row += 4) Rows<4, kAcross>(row);
    if (rows - row == 3) Rows<3, kAcross>(row);
    if (rows - row == 2) Rows<2, 4>(row);
    if (rows - row == 1) Rows<1, 8>(row);
  }

 private:
  static WEFT_INLINE Floats Widen(int count, const float* from) { return LoadUpTo(count, from); }
  static WEFT_INLINE Floats Widen(int count, const Float16* from) {
    return FromFloat16(LoadUpTo<Halves>(count, from));
  }
  static WEFT_INLINE Floats Widen(int count, const BFloat16* from) {
    return reinterpret_cast<Floats>(ZeroExtend(LoadUpTo<Halves>(count, from)) << 16);
  }

  template <int kRows, int kVectors>
  void Rows(int row, int column = 0) const {
    for (; column + kVectors * kLanes <= width; column += kVectors * kLanes) {
      Tile<kRows, kVectors>(row, column);
    }
    if constexpr (kVectors > 1) {
      Rows<kRows, kVectors / 2>(row, column);
    } else if constexpr (kLanes > kWidthMultiple) {
      if (column < width) Tile<kRows, 1, kWidthMultiple>(row, column);
    }
  }

  // Of each vector, only the first kCount lanes are wanted.
  template <int kRows, int kVectors, int kCount = kLanes>
  void Tile(int row, int column) const {
    const Strided<const float> left = a.From(row, 0);
    const Strided<const Element> right = b.From(0, column);
    const Strided<float> out = c.From(row, column);
    Floats sums[kRows][kVectors];
    WEFT_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const float* sum = out.Row(i / kVectors) + i % kVectors * kLanes;
      sums[i / kVectors][i % kVectors] = accumulate ? LoadUpTo(kCount, sum) : Floats{};
    }
    for (int64_t k = 0; k < depth; ++k) {
      WEFT_UNROLL
      for (int i = 0; i < kVectors * kLanes; i += 32) {
        __builtin_prefetch(right.Row(k) + lookahead + i);
      }
      Floats columns[kVectors];
      WEFT_UNROLL
      for (int v = 0; v < kVectors; ++v) columns[v] = Widen(kCount, right.Row(k) + v * kLanes);
      WEFT_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Floats factor = Broadcast(left.Row(r)[k]);
        WEFT_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[r][v] = Fma(factor, columns[v], sums[r][v]);
      }
    }
    WEFT_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      StoreUpTo(kCount, sums[i / kVectors][i % kVectors],
                out.Row(i / kVectors) + i % kVectors * kLanes);
    }
  }
};

}  // namespace weft::cpu::WEFT_ISA
