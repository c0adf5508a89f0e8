#pragma once

#include <string>

#include "tools/weft/cluster_flags.h"
#include "tools/weft/job_files.h"

namespace weft {

// The files of a job that is run by one command, again and again until it is done.
struct JobRunFiles {
  // Its id in the store that it has to itself.
  static constexpr char kId[] = "run";

  // All but the input's own flags.
  void Declare(Flags& flags);

  // Checks the input, and that the output would not destroy it.
  absl::StatusOr<v1::Job> Check() const;
  // With no earlier run to have written it, the output must not exist.
  absl::Status CheckOutputIsNew() const;
  // Chooses the state's folder, and refuses to go on with what an earlier run left there unless
  // that is the `checked` job on the same model. With `restart`, it deletes that instead.
  absl::Status PrepareState(const v1::Job& checked, ClusterFlags& cluster) const;

  JobInput input;
  std::string output;
  bool restart = false;
};

}  // namespace weft
