#pragma once

#include <sys/random.h>

#include <cstdint>

#include "base/status.h"

namespace weft {

// From the operating system, for keys and for seeds that nobody chose.
inline uint64_t RandomBits() {
  uint64_t bits = 0;
  WEFT_CHECK(getrandom(&bits, sizeof bits, 0) == sizeof bits);
  return bits;
}

}  // namespace weft
