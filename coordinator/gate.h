#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"

namespace weft {

// Bounds the requests that are open, from before they are read until their replies have been
// written. That is also what a server must wait for before it exits. Thread-safe.
class Gate {
 public:
  // Its requests are open until the last copy goes, which must be before the gate does.
  using Pass = std::shared_ptr<void>;

  explicit Gate(int capacity) : capacity_(capacity) {}

  // Never waits.
  absl::StatusOr<Pass> Enter(int requests);
  // Nothing enters after this.
  void Close();

  // Why it is closed, or OK.
  absl::Status status() const;
  int open_requests() const { return open_; }

 private:
  const int capacity_;
  std::mutex mutex_;  // For entering and closing.
  std::atomic<int> open_ = 0;
  std::atomic<bool> closed_ = false;
};

}  // namespace weft
