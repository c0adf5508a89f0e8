// What this process may use of the machine that it runs on.
#pragma once

#include <cstdint>

namespace weft {

// The number of compute threads worth running: the physical cores in the affinity mask, capped by
// the cgroup's CPU quota. At least 1.
int AvailableCores();

// The memory that can be had without swapping, capped by the cgroup's limit.
int64_t AvailableMemoryBytes();

}  // namespace weft
