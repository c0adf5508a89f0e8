#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/address.h"

namespace weft {

// Zero gives each worker an equal share of what this process may use.
struct LocalWorkerOptions {
  int count = 1;
  int threads = 0;
  int64_t memory_bytes = 0;
};

// Workers that are children of this process. They end when this object does, or when the thread
// that started them dies, however it dies.
class LocalWorkers {
 public:
  LocalWorkers() = default;
  LocalWorkers(const LocalWorkers&) = delete;
  LocalWorkers& operator=(const LocalWorkers&) = delete;
  ~LocalWorkers();

  absl::Status Start(const LocalWorkerOptions& options, const Address& coordinator);

  // Says how a worker ended, if one has since the last call.
  absl::Status Reap();

 private:
  struct Child {
    std::string name;
    pid_t pid;
  };

  std::vector<Child> children_;
};

}  // namespace weft
