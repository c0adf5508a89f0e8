// What the kernels of this folder are written in.
//
// The build compiles the folder once for each instruction set, with WEFT_ISA naming the namespace
// and WEFT_ISA_HEADER the file that supplies the set's operations. The linker keeps one copy of an
// inline function, which could be the copy that needs AVX2. So this folder calls only trivial ones
// from outside the namespace, and a test checks that none of them is left in its object files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include WEFT_ISA_HEADER

// WEFT_UNROLL marks loops whose arrays of vectors are meant to be registers. Under a sanitizer or
// over the portable operations, the unrolled kernels would take minutes to compile.
#ifdef WEFT_ROLLED_LOOPS
#define WEFT_INLINE inline
#define WEFT_UNROLL
#else
#define WEFT_INLINE inline __attribute__((always_inline))
#define WEFT_UNROLL _Pragma("GCC unroll 32")
#endif

namespace weft::cpu::WEFT_ISA {

// The widest set has 16 lanes, and the others take that many in strips.
inline constexpr int kStrips = 16 / kLanes;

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
template <typename Vector = Floats>
WEFT_INLINE Vector LoadUpTo(int64_t count, const void* from) {
  if (count >= kLanes) return Load<Vector>(from);
  std::byte lanes[sizeof(Vector)] = {};
  std::memcpy(lanes, from, count * (sizeof(Vector) / kLanes));
  return Load<Vector>(lanes);
}

template <typename Vector>
WEFT_INLINE void StoreUpTo(int64_t count, Vector vector, void* to) {
  if (count >= kLanes) return Store(vector, to);
  std::byte lanes[sizeof(Vector)];
  Store(vector, lanes);
  std::memcpy(to, lanes, count * (sizeof(Vector) / kLanes));
}

inline constexpr auto kEachLane = std::make_integer_sequence<int, kLanes>();

// value(i) in each lane i.
template <typename Vector, typename Value, int... kLane>
WEFT_INLINE constexpr Vector FromLanes(Value value, std::integer_sequence<int, kLane...>) {
  return Vector{value(kLane)...};
}

template <typename Vector, typename Value>
WEFT_INLINE constexpr Vector FromLanes(Value value) {
  return FromLanes<Vector>(value, kEachLane);
}

// In each lane i, lane Source{}(i) of `a` followed by `b`.
template <typename Source, typename Vector, int... kLane>
WEFT_INLINE Vector Shuffle(Vector a, Vector b, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(a, b, Source{}(kLane)...);
}

template <typename Vector, typename Source>
WEFT_INLINE Vector Shuffle(Vector a, Vector b, Source) {
  return Shuffle<Source>(a, b, kEachLane);
}

WEFT_INLINE Floats Broadcast(float x) {
  return FromLanes<Floats>([x](int) { return x; });
}
WEFT_INLINE Words BroadcastWord(const void* from) { return Words{} + Load<uint32_t>(from); }
WEFT_INLINE Floats ToFloats(Ints values) { return __builtin_convertvector(values, Floats); }

// `b` if either is NaN.
template <typename Vector>
WEFT_INLINE Vector Max(Vector a, Vector b) {
  return a > b ? a : b;
}

template <int kDistance, typename Vector>
WEFT_INLINE Vector SwapLanes(Vector x) {
  return Shuffle(x, x, [](int lane) { return lane ^ kDistance; });
}

// In each lane, the sum of those that are a multiple of kStride away.
template <int kStride, int kDistance = kLanes / 2, typename Vector>
WEFT_INLINE Vector SumOfLanes(Vector x) {
  if constexpr (kDistance < kStride) {
    return x;
  } else {
    return SumOfLanes<kStride, kDistance / 2>(x + SwapLanes<kDistance>(x));
  }
}

// In every lane.
template <int kDistance = kLanes / 2, typename Vector>
WEFT_INLINE Vector MaxOfLanes(Vector x) {
  if constexpr (kDistance == 0) {
    return x;
  } else {
    return MaxOfLanes<kDistance / 2>(Max(x, SwapLanes<kDistance>(x)));
  }
}

// A sum of floats whose order is the same at every width: element i joins part i % 16.
struct SumInParts {
  Floats strips[kStrips];

  // Of the vector that starts at element `first`.
  WEFT_INLINE Floats& Parts(int first) { return strips[first / kLanes % kStrips]; }

  WEFT_INLINE float Total() const {
    SumInParts sum = *this;
    WEFT_UNROLL
    for (int distance = kStrips / 2; distance > 0; distance /= 2) {
      WEFT_UNROLL
      for (int i = 0; i < distance; ++i) sum.strips[i] += sum.strips[i + distance];
    }
    return SumOfLanes<1>(sum.strips[0])[0];
  }
};

// The compiler moves no memory access across this, and keeps no loaded value.
WEFT_INLINE void CompilerBarrier() { asm volatile("" ::: "memory"); }

// Adding this to a float below 2^22 rounds it to an integer, which lands in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;

}  // namespace weft::cpu::WEFT_ISA
