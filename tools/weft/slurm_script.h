// The script that sbatch is given: options, variables, and then deploy/slurm/allocation.sh.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/weft/flags.h"

namespace weft {

// That file says what each variable means.
struct SlurmScript {
  std::vector<GivenFlag> options;  // A later one overrides an earlier.
  std::string program;
  std::vector<std::string> command;  // Such as {"job", "run", "IN"}.
  std::vector<GivenFlag> coordinator_flags;
  std::vector<GivenFlag> node_flags;
  // The user's own, or else empty.
  std::string certs;
  std::string key_file;
  std::string address_file;
  std::string state_dir;
  int most_requeues = 20;
  bool keeps_serving = false;

  absl::StatusOr<std::string> Text() const;
};

std::string_view SlurmScriptBody();

}  // namespace weft
