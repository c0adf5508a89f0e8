// A latent page is stored once, as keys, and its values are read from a transposed copy.
#pragma once

#include <cstdint>

#include "base/float16.h"
#include "base/token.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu::WEFT_ISA {

// From [element][position] to [position][element], for at least the first `slots` positions.
// `size` is a multiple of 8.
inline void Transpose(const Float16* keys, int size, int slots, Float16* values) {
  using Eight = uint16_t __attribute__((vector_size(16)));
  for (int element = 0; element < size; element += 8) {
    for (int slot = 0; slot < slots; slot += 8) {
      Eight rows[8];
      WEFT_UNROLL
      for (int i = 0; i < 8; ++i) rows[i] = Load<Eight>(keys + (element + i) * kPageTokens + slot);
      // Three perfect shuffles of 64 elements.
      WEFT_UNROLL
      for (int round = 0; round < 3; ++round) {
        Eight zipped[8];
        WEFT_UNROLL
        for (int i = 0; i < 4; ++i) {
          zipped[2 * i] = __builtin_shufflevector(rows[i], rows[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
          zipped[2 * i + 1] =
              __builtin_shufflevector(rows[i], rows[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
        }
        WEFT_UNROLL
        for (int i = 0; i < 8; ++i) rows[i] = zipped[i];
      }
      WEFT_UNROLL
      for (int i = 0; i < 8; ++i) Store(rows[i], values + (slot + i) * size + element);
    }
  }
}

}  // namespace weft::cpu::WEFT_ISA
