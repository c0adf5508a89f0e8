#pragma once

#include "weft/internal/control.pb.h"

namespace weft {

// The way to one worker. Neither call blocks or calls back into the coordinator.
class WorkerChannel {
 public:
  virtual ~WorkerChannel() = default;

  virtual void Send(internal::CoordinatorMessage message) = 0;
  // Hangs up. A worker that is still alive then drops what it holds and joins again.
  virtual void Close() = 0;
};

}  // namespace weft
