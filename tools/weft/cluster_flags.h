// The flags of every command that plans or starts a cluster.
#pragma once

#include <string>

#include "coordinator/coordinator.h"
#include "tools/weft/flags.h"
#include "tools/weft/local_workers.h"
#include "tools/weft/security_flags.h"

namespace weft {

struct ClusterFlags {
  std::string model;               // As the user wrote it.
  CoordinatorOptions coordinator;  // Without the model's path and the secrets.
  std::string draft_model;         // Likewise as written, or empty.
  std::string draft_device = "cpu";
  SecurityFlags security;
  LocalWorkerOptions local_workers;
  std::string address_file;
  bool serves = false;  // Whether it has the flags of `weft serve` too.
  Duration drain_timeout = std::chrono::seconds(120);

  // Those that a placement depends on, -m among them.
  void DeclarePlacement(Flags& flags);
  // Those, and the ones for running it.
  void Declare(Flags& flags);

  // The model as a GGUF file, downloaded and converted as needed.
  absl::StatusOr<std::string> ResolvedModel() const;
};

}  // namespace weft
