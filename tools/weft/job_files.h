// A job's input and output, on the client's side.
#pragma once

#include <cstdint>
#include <string>

#include "client/client.h"
#include "tools/weft/flags.h"
#include "tools/weft/io.h"

namespace weft {

class JobInput {
 public:
  // All but the path.
  void Declare(Flags& flags);

  // As a server would check it. It also warns of requests that are bound to fail.
  absl::StatusOr<v1::Job> Check() const;
  absl::StatusOr<v1::Job> Submit(const Client& client, const std::string& id,
                                 const CallOptions& options = {}) const;

  std::string path;

 private:
  absl::StatusOr<v1::JobSettings> Settings() const;

  v1::JobSettings settings_;
  v1::GenerateRequest reply_;
};

// A JSONL file, or standard output for "-", that grows as a job's results come.
class JobOutput {
 public:
  static absl::StatusOr<JobOutput> Open(const std::string& path);

  // Appends the results that `job` has. While it runs, that is only up to the first that it lacks,
  // unless `may_skip`.
  absl::Status CatchUp(const Client& client, const v1::Job& job, bool may_skip = false);
  absl::Status Sync();

  uint64_t rows() const { return rows_; }

 private:
  JobOutput(std::string path, OpenFile file) : path_(std::move(path)), file_(std::move(file)) {}

  std::string path_;
  OpenFile file_;
  uint64_t rows_ = 0;
  uint64_t next_position_ = 0;
  // A write that failed may have left part of a row, which nothing may follow.
  absl::Status failure_;
};

}  // namespace weft
