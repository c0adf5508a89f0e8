#pragma once

#include <memory>

#include "kernels/backend.h"

namespace weft {

// The definition of each operation, in scalar code with sums in f64, on one thread. It is what the
// other back ends are tested against, and it is slow.
std::unique_ptr<Backend> MakeReferenceBackend();

}  // namespace weft
