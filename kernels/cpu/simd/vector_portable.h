// The operations that an instruction set supplies, defined in plain C++.
#pragma once

#include <cstdint>

#include "base/float16.h"

#define WEFT_LANES 8
#include "kernels/cpu/simd/vector_types.h"

namespace weft::cpu::WEFT_ISA {

inline constexpr int kRegisters = 16;  // How many vectors a kernel may keep live.

using SignedBytes = int8_t __attribute__((vector_size(32)));
using SignedShorts = int16_t __attribute__((vector_size(32)));

// a * b + c, rounded once.
inline Floats Fma(Floats a, Floats b, Floats c) {
  for (int i = 0; i < kLanes; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}

inline Floats FromFloat16(Halves halves) {
  Floats floats = {};
  for (int i = 0; i < kLanes; ++i) floats[i] = Float16{halves[i]}.ToFloat();
  return floats;
}

inline Halves ToFloat16(Floats floats) {
  Halves halves = {};
  for (int i = 0; i < kLanes; ++i) halves[i] = Float16::FromFloat(floats[i]).bits;
  return halves;
}

inline Words ZeroExtend(Halves halves) { return __builtin_convertvector(halves, Words); }

// Of 32 integers that are at most 127 in magnitude.
inline void StoreAsBytes(const Words (&values)[32 / kLanes], int8_t* bytes) {
  for (int i = 0; i < 32; ++i) bytes[i] = static_cast<int8_t>(values[i / kLanes][i % kLanes]);
}

// Each byte of `indices`, which is below 16, picks one of the 16 bytes at `table`.
inline Words LookUpBytes(const void* table, Words indices) {
  auto bytes = reinterpret_cast<SignedBytes>(indices);
  for (int i = 0; i < 32; ++i) bytes[i] = static_cast<const int8_t*>(table)[bytes[i]];
  return reinterpret_cast<Words>(bytes);
}

// Negates the bytes of `values` whose byte in `signs` is negative. Where that is 0, a set may keep
// the byte or clear it.
inline Words ApplyByteSigns(Words values, Words signs) {
  auto bytes = reinterpret_cast<SignedBytes>(values);
  const auto by = reinterpret_cast<SignedBytes>(signs);
  for (int i = 0; i < 32; ++i) {
    bytes[i] = static_cast<int8_t>(bytes[i] * ((by[i] > 0) - (by[i] < 0)));
  }
  return reinterpret_cast<Words>(bytes);
}

// Multiplies bytes and adds neighbouring products. Each such sum must fit in an int16.
inline Shorts DotBytePairs(Words unsigned_bytes, Words signed_bytes) {
  const auto a = reinterpret_cast<Shorts>(unsigned_bytes);
  const auto b = reinterpret_cast<Shorts>(signed_bytes);
  const auto high_byte = [](Shorts x) {
    return reinterpret_cast<Shorts>(reinterpret_cast<SignedShorts>(x) >> 8);
  };
  return (a & 0xFF) * high_byte(b << 8) + (a >> 8) * high_byte(b);
}

// Multiplies int16s and adds each lane's two products.
inline Ints DotShortPairs(Shorts left, Shorts right) {
  const auto low = [](Shorts x) {
    return reinterpret_cast<Ints>(reinterpret_cast<Words>(x) << 16) >> 16;
  };
  const auto high = [](Shorts x) { return reinterpret_cast<Ints>(x) >> 16; };
  return low(left) * low(right) + high(left) * high(right);
}

// Returns `value`, computed by this point. It keeps the compiler from regrouping a chain of integer
// additions into a tree that needs more registers than there are.
template <typename Vector>
Vector InRegister(Vector value) {
  return value;
}

}  // namespace weft::cpu::WEFT_ISA
