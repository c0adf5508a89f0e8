// Zeroed, page-aligned memory that becomes resident only as it is written.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace weft::cpu {

absl::StatusOr<Buffer> MapMemory(int64_t bytes);

// For memory that will be filled. As much of it as whole huge pages cover gets them, which makes
// it quicker to fault in and to stream through, and no larger.
absl::StatusOr<Buffer> MapHugePages(int64_t bytes);

}  // namespace weft::cpu
