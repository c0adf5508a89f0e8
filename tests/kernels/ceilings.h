// What one core can do at best, for kernels' rates to be stated as shares of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace weft::cpu {

// Each returns how many multiply-adds it did or bytes it read. ceilings.cc is compiled once for
// each instruction set.
struct CeilingLoops {
  int64_t (*multiply_bytes)();
  int64_t (*multiply_floats)();
  int64_t (*read)(std::span<const std::byte> memory);
};

namespace avx2 {
CeilingLoops Ceilings();
}
namespace avx_vnni {
CeilingLoops Ceilings();
}
namespace avx512_bw {
CeilingLoops Ceilings();
}
namespace avx512 {
CeilingLoops Ceilings();
}
namespace neon {
CeilingLoops Ceilings();
}

}  // namespace weft::cpu
