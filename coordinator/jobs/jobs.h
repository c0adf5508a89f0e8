#pragma once

#include <mutex>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "coordinator/jobs/runner.h"
#include "coordinator/jobs/store.h"
#include "coordinator/served_model.h"

namespace weft::jobs {

v1::JobModel ModelOfJobs(const v1::Model& model);

// What both APIs do with jobs, by the rules in jobs.proto. The calls wait for the disk.
// Thread-safe.
class Jobs {
 public:
  struct Submission {
    std::string id;  // Or empty, for a random one.
    v1::JobSettings settings;
    File input;
    const Store::Upload* upload = nullptr;  // If the input is not yet one of the store's files.
  };

  // The references must outlive it. `window` is how many requests it keeps open.
  Jobs(Store& store, const ServedModel& model, const Engine& engine, Generator& generator,
       int window);

  Store& store() { return store_; }

  // For refusing a submission before its upload.
  absl::Status CheckNew(const std::string& id, const v1::JobSettings& settings);
  // It reads all of the input, unless the caller goes. A file with problems makes a failed job, or
  // for an `upload` an error.
  absl::StatusOr<v1::Job> Submit(Submission submission, absl::FunctionRef<bool()> has_gone);
  absl::StatusOr<v1::Job> Get(std::string_view id);
  absl::StatusOr<v1::JobList> List(const Page& page);
  absl::StatusOr<v1::Job> Cancel(std::string_view id);
  absl::Status Delete(std::string_view id);
  // It goes on for as long as `send` returns true.
  absl::Status ReadResults(const v1::ReadResultsRequest& request,
                           absl::FunctionRef<bool(const v1::Results&)> send);

  // Nothing is run or submitted after this.
  void Stop();

 private:
  Store& store_;
  const v1::JobModel model_;
  const bool has_chat_template_;
  std::atomic<bool> is_stopped_ = false;
  std::mutex checking_;  // One at a time, which bounds their memory.
  Runner runner_;
};

// For a server that has no store.
absl::Status NoJobs();

}  // namespace weft::jobs
