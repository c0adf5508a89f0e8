#pragma once

#include <sys/types.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/address.h"
#include "tools/weft/flags.h"

namespace weft {

enum class LocalDevices { kAuto, kCpu, kCuda };

struct LocalWorkerOptions {
  LocalDevices devices = LocalDevices::kAuto;  // The GPUs, if there are any.
  std::optional<int> count;                    // By default, one for each device.
  bool portable_kernels = false;
  std::string instruction_set;
  // Zero gives each worker an equal share of what there is.
  int threads = 0;
  int64_t memory_bytes = 0;
  std::optional<int64_t> host_memory_bytes;  // For a GPU's experts. By default, such a share too.
  std::string name = "local";                // Each one's number is added.
  bool restarts = false;                     // Those that are killed, or were stuck.

  void Declare(Flags& flags);
};

// A size, or "0" for no experts on the host.
absl::StatusOr<int64_t> ParseHostMemory(std::string_view text);

// The device of each worker. If there are more workers than GPUs, they take them in turn.
absl::StatusOr<std::vector<std::string>> AssignDevices(const LocalWorkerOptions& options);

// Workers that are children of this process. They end when this object does, or when the thread
// that started them dies, however it dies.
class LocalWorkers {
 public:
  LocalWorkers() = default;
  LocalWorkers(const LocalWorkers&) = delete;
  LocalWorkers& operator=(const LocalWorkers&) = delete;
  ~LocalWorkers();

  absl::Status Start(const LocalWorkerOptions& options, const std::vector<std::string>& devices,
                     const Address& coordinator, const std::vector<std::string>& more_arguments);

  // Says how a worker failed, if one has since the last call.
  absl::Status Reap();
  bool empty() const { return children_.empty(); }
  // Asks each to leave once the cluster can do without it.
  void Drain();

 private:
  struct Child {
    std::string name;
    std::vector<std::string> arguments;
    pid_t pid;
    std::deque<Time> deaths;
  };

  bool Restart(Child& child) const;

  bool restarts_ = false;
  std::vector<Child> children_;
};

}  // namespace weft
