// The worker process: it joins a coordinator, does as it is told, and joins again if that ends.
#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/status.h"
#include "base/clock.h"
#include "proto/tls.h"
#include "worker/device/device.h"
#include "worker/weights/checked_model.h"

namespace weft {

struct WorkerOptions {
  Remote coordinator;     // Its TLS is for links too.
  bool insecure = false;  // It may listen beyond loopback without that.
  // By default, a free port on the interface that leads to the coordinator.
  std::optional<Address> listen;
  // What other workers are told, by default where it listens. Port 0 stands for its real port.
  std::optional<Address> advertise;
  std::string name;  // By default, the host's name and the process id.
  ModelAccess model;
  DeviceOptions device;
  std::optional<int64_t> memory_bytes;       // By default, what the device has free.
  std::optional<int64_t> host_memory_bytes;  // The same, for a GPU's experts on the host.
  bool spare = false;
  bool local = false;  // A child of the coordinator.
  Duration drain_timeout = std::chrono::seconds(120);
  // For how long it may be without a coordinator. By default, what the last one said.
  std::optional<Duration> exit_after;
};

// Returns OK once it has been drained, which a stop request asks for, or else the reason why it was
// refused or has given up.
absl::Status RunWorker(const WorkerOptions& options, const std::stop_token& stop);

}  // namespace weft
