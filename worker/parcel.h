#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace weft {

// The tensors that one worker hands another for one step, as views of host memory. Both ends
// derive the names and sizes from the step's plan, so the receiver provides the memory.
struct Parcel {
  struct Tensor {
    std::string_view name;
    std::span<std::byte> bytes;
  };

  uint64_t step = 0;
  std::vector<Tensor> tensors;
};

}  // namespace weft
