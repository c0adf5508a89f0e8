// Where a worker's weights come from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/statusor.h"
#include "model/spec.h"

namespace weft {

// Told of each piece of weights that is handled, from any thread. An error stops the work.
using LoadObserver = std::function<absl::Status(int64_t bytes)>;

// Fills `into` with a tensor's bytes in GGUF's layout, from `offset` on. Threads may call it at
// once. It must not outlive its source.
using TensorReader = std::function<absl::Status(int64_t offset, std::span<std::byte> into)>;

// One thread at a time uses it.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  // Brings these to this host, and lets go of those from the last call. `fetched` hears of the
  // bytes that cross the network, and of 0 bytes many times a second while they are awaited.
  virtual absl::Status Gather(std::span<const TensorSpec>, const LoadObserver& /*fetched*/) {
    return absl::OkStatus();
  }

  // What is stored of one of those, or of a slice of one that is a stack. Offsets count from its
  // first matrix. The reader keeps a copy of `fetched`, for what it finds damaged.
  virtual absl::StatusOr<TensorReader> Open(const TensorSpec& tensor,
                                            const LoadObserver& fetched) = 0;
};

}  // namespace weft
