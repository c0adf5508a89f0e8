// The instruction sets that the CPU's kernels are built for. All give the same bits.
#pragma once

#include <string_view>
#include <vector>

namespace weft {

namespace cpu {
struct KernelTable;
}

struct InstructionSet {
  std::string_view name;
  const cpu::KernelTable* kernels;
};

inline constexpr char kPortableSet[] = "portable";

// Those that this processor can run: the fastest first, and kPortableSet last.
std::vector<InstructionSet> UsableInstructionSets();

}  // namespace weft
