// What this process may use of the machine that it runs on.
#pragma once

#include <cstdint>
#include <string>

namespace weft {

// The first two functions find /proc and /sys under `root`, and honour the tightest limit of the
// process's cgroup and its ancestors, in cgroup v1 or v2.

// The number of compute threads worth running: the physical cores in the affinity mask, capped by
// the cgroup's CPU quota in whole CPUs. At least 1.
int AvailableCores(const std::string& root = "");

// The memory that can be had without swapping, capped by what is left of the cgroup's limit. The
// page cache counts as available.
int64_t AvailableMemoryBytes(const std::string& root = "");

// What may still be written to the file system that has `path`. It is far beyond any disk where
// that is not known, as on some network file systems.
int64_t FreeDiskBytes(const std::string& path);

// The kernel's. Processes that have the same one share a clock.
std::string BootId();

}  // namespace weft
