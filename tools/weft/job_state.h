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
  // Whether the output is absent or empty, or else was written for the `earlier` job.
  absl::Status CheckOutputIsOwn(const v1::Job* earlier) const;
  // Chooses the state's folder, and refuses to go on with what an earlier run left there unless
  // that is the `checked` job on the same model. With `restart`, it deletes that and the output
  // instead.
  absl::Status PrepareState(const v1::Job& checked, ClusterFlags& cluster) const;

  JobInput input;
  std::string output;
  bool restart = false;
};

}  // namespace weft
