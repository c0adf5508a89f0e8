#include "kernels/cpu/memory.h"

#include <sys/mman.h>

#include "base/status.h"
#include "base/units.h"

namespace weft::cpu {
namespace {

constexpr int64_t kHugePageBytes = 2 * kMiB;

// The address space that alignment skips is never touched, so it costs no memory.
absl::StatusOr<Buffer> MapAligned(int64_t bytes, int64_t alignment) {
  const size_t length = bytes + alignment;
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return ResourceExhausted("cannot allocate {}", FormatBytes(bytes));
  const uintptr_t skipped = -reinterpret_cast<uintptr_t>(start) % alignment;
  return Buffer(static_cast<std::byte*>(start) + skipped,
                [start, length](std::byte*) { munmap(start, length); });
}

}  // namespace

absl::StatusOr<Buffer> MapMemory(int64_t bytes) { return MapAligned(bytes, 1); }

absl::StatusOr<Buffer> MapHugePages(int64_t bytes) {
  if (bytes < kHugePageBytes) return MapMemory(bytes);
  WEFT_ASSIGN_OR_RETURN(Buffer buffer, MapAligned(bytes, kHugePageBytes));
  // Only advice: where the kernel declines, small pages serve.
  madvise(buffer.get(), bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  return buffer;
}

}  // namespace weft::cpu
