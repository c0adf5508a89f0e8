#include "tools/weft/job_state.h"

#include <filesystem>

#include "coordinator/jobs/jobs.h"

namespace weft {
namespace {

absl::Status CheckIsSameJob(const v1::Job& stored, const v1::Job& checked) {
  if (stored.input_digest() != checked.input_digest()) {
    return FailedPrecondition("the input has changed (it had {} requests, and has {})",
                              stored.requests(), checked.requests());
  }
  const v1::JobSettings& then = stored.settings();
  const v1::JobSettings& now = checked.settings();
  if (then.defaults() != now.defaults()) {
    return FailedPrecondition("the requests' defaults have changed from {} to {}",
                              then.defaults().empty() ? "none" : then.defaults(),
                              now.defaults().empty() ? "none" : now.defaults());
  }
  if (then.format() != now.format() || then.raw() != now.raw() || then.system() != now.system()) {
    return FailedPrecondition("--format, --raw or --system has changed");
  }
  return absl::OkStatus();
}

}  // namespace

void JobRunFiles::Declare(Flags& flags) {
  flags
      .Text("IN", "FILE", input.path,
            "OpenAI's batch JSONL, lines with a prompt or messages, or a prompt on each line")
      .required = true;
  flags
      .Text("-o,--output", "FILE", output, "The results, in order; the state is kept in FILE.state")
      .required = true;
  flags.Switch("--restart", restart, "Discard what an earlier run has left, and begin again");
}

absl::StatusOr<v1::Job> JobRunFiles::Check() const {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (input.path == "-" ||
      (fs::exists(input.path, ignored) && !fs::is_regular_file(input.path, ignored))) {
    return InvalidArgument("the input must be a file that can be read again, and {} is not",
                           input.path);
  }
  if (output.empty() || output == "-" ||
      (fs::exists(output, ignored) && !fs::is_regular_file(output, ignored))) {
    return InvalidArgument("the output must be a file that can be written again, and \"{}\" is not",
                           output);
  }
  if (fs::equivalent(input.path, output, ignored)) {
    return InvalidArgument("the output, {}, is the same file as the input", output);
  }
  if (const fs::path folder = fs::absolute(output, ignored).parent_path();
      !fs::is_directory(folder, ignored)) {
    return NotFound("cannot write {}: there is no folder {}", output, folder.string());
  }
  return input.Check();
}

absl::Status JobRunFiles::CheckOutputIsOwn(const v1::Job* earlier) const {
  if (earlier != nullptr && earlier->lacks_results()) {
    return FailedPrecondition(
        "the earlier run's results have been deleted from the store: --restart computes them "
        "again");
  }
  const std::string own = earlier != nullptr ? jobs::StartOfRow(*earlier, 0) : "";
  std::string start;
  if (const auto read = OpenInput(output); read.ok()) start = (*read)().value_or("");
  // Where a host has crashed, what had not reached its disk may read as zeros.
  if (!own.empty() && start.starts_with(std::string(own.size(), '\0'))) start.clear();
  if (start.empty() || (!own.empty() && own.starts_with(start.substr(0, own.size()))))
    return absl::OkStatus();
  return AlreadyExists("{} exists, and is not from a run that can be resumed: {}", output,
                       earlier != nullptr ? "move it away, and the stored results take its place"
                                          : "give --restart to overwrite it");
}

absl::Status JobRunFiles::PrepareState(const v1::Job& checked, ClusterFlags& cluster) const {
  std::string& folder = cluster.coordinator.state_folder;
  if (folder.empty()) folder = output + ".state";
  std::error_code ignored;
  std::unique_ptr<jobs::Store> store;
  absl::StatusOr<jobs::StoredJob> stored = absl::NotFoundError("");
  if (std::filesystem::exists(folder, ignored)) {
    WEFT_ASSIGN_OR_RETURN(store, jobs::Store::Open(folder));
    stored = store->GetJob(kId);
    if (!absl::IsNotFound(stored.status())) WEFT_RETURN_IF_ERROR(stored.status());
  }
  if (!stored.ok() && !restart) return CheckOutputIsOwn(nullptr);

  // A slip in the model's name must not cost the results.
  ModelOptions options = cluster.coordinator.model;
  WEFT_ASSIGN_OR_RETURN(options.path, cluster.ResolvedModel());
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<ServedModel> model, ServedModel::Open(options));
  if (std::filesystem::equivalent(options.path, output, ignored)) {
    return InvalidArgument("the output, {}, is the model", output);
  }
  if (restart) {
    if (stored.ok()) WEFT_RETURN_IF_ERROR(store->DeleteJob(kId));
    return JobOutput::Open(output).status();
  }
  absl::Status same = CheckIsSameJob(stored->job, checked);
  same.Update(jobs::CheckModel(stored->job, jobs::ModelOfJobs(model->description())));
  if (same.ok()) return CheckOutputIsOwn(&stored->job);
  return FailedPrecondition(
      "cannot resume the job in {}: {}. Choose another output, or give --restart to discard its "
      "results",
      folder, Message(same));
}

}  // namespace weft
