// What the kernels of this folder are written in.
//
// The build compiles the folder once for each instruction set, with WEFT_ISA naming the namespace
// and WEFT_ISA_HEADER the file that supplies the set's operations. The linker keeps one copy of an
// inline function, which could be the copy that needs AVX2. So this folder calls only trivial ones
// from outside the namespace, and a test checks that none of them is left in its object files.
#pragma once

#include <cstring>

#include WEFT_ISA_HEADER

// WEFT_UNROLL marks loops whose arrays of vectors are meant to be registers. Under a sanitizer or
// over the portable operations, the unrolled kernels would take minutes to compile.
#ifdef WEFT_ROLLED_LOOPS
#define WEFT_INLINE inline
#define WEFT_UNROLL
#else
#define WEFT_INLINE inline __attribute__((always_inline))
#define WEFT_UNROLL _Pragma("GCC unroll 16")
#endif

namespace weft::cpu::WEFT_ISA {

// Neither needs alignment.
template <typename Vector>
WEFT_INLINE Vector Load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <typename Vector>
WEFT_INLINE void Store(Vector vector, void* to) {
  std::memcpy(to, &vector, sizeof(vector));
}

WEFT_INLINE Floats LoadFloats(const float* from) { return Load<Floats>(from); }

// The end of a row: only the first `count` lanes touch memory, and the others load as zero.
WEFT_INLINE Floats LoadUpTo(int64_t count, const float* from) {
  if (count >= kLanes) return LoadFloats(from);
  float lanes[kLanes] = {};
  std::memcpy(lanes, from, count * sizeof(float));
  return LoadFloats(lanes);
}

WEFT_INLINE void StoreUpTo(int64_t count, Floats vector, float* to) {
  if (count >= kLanes) return Store(vector, to);
  float lanes[kLanes];
  Store(vector, lanes);
  std::memcpy(to, lanes, count * sizeof(float));
}

WEFT_INLINE Floats Broadcast(float x) { return Floats{x, x, x, x, x, x, x, x}; }
WEFT_INLINE Words BroadcastWord(const void* from) { return Words{} + Load<uint32_t>(from); }
WEFT_INLINE Floats ToFloats(Ints values) { return __builtin_convertvector(values, Floats); }

// `b` if either is NaN.
template <typename Vector>
WEFT_INLINE Vector Max(Vector a, Vector b) {
  return a > b ? a : b;
}

// Lane i ^ kDistance in each lane i.
template <int kDistance, typename Vector>
WEFT_INLINE Vector SwapLanes(Vector x) {
  constexpr int d = kDistance;
  return __builtin_shufflevector(x, x, 0 ^ d, 1 ^ d, 2 ^ d, 3 ^ d, 4 ^ d, 5 ^ d, 6 ^ d, 7 ^ d);
}

template <typename Vector>
WEFT_INLINE auto SumOfLanes(Vector x) {
  x += SwapLanes<4>(x);
  x += SwapLanes<2>(x);
  return (x + SwapLanes<1>(x))[0];
}

// In every lane.
template <typename Vector>
WEFT_INLINE Vector MaxOfLanes(Vector x) {
  x = Max(x, SwapLanes<4>(x));
  x = Max(x, SwapLanes<2>(x));
  return Max(x, SwapLanes<1>(x));
}

// The compiler moves no memory access across this, and keeps no loaded value.
WEFT_INLINE void CompilerBarrier() { asm volatile("" ::: "memory"); }

// Adding this to a float below 2^22 rounds it to an integer, which lands in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;

}  // namespace weft::cpu::WEFT_ISA
