#include "coordinator/jobs/jobs.h"

#include <algorithm>
#include <ctime>

#include "absl/strings/ascii.h"
#include "base/random.h"
#include "base/status.h"
#include "coordinator/jobs/input.h"

namespace weft::jobs {

v1::JobModel ModelOfJobs(const v1::Model& model) {
  v1::JobModel described;
  described.set_name(model.name());
  described.set_fingerprint(model.fingerprint());
  described.set_settings(model.settings());
  return described;
}

Jobs::Jobs(Store& store, const ServedModel& model, const Engine& engine, Generator& generator,
           int window)
    : store_(store),
      model_(ModelOfJobs(model.description())),
      has_chat_template_(model.description().has_chat_template()),
      runner_(store, engine, generator, model_, window) {}

absl::Status Jobs::CheckNew(const std::string& id, const v1::JobSettings& settings) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (id.size() > 128 || !std::ranges::all_of(id, is_plain)) {
    return InvalidArgument(R"(a job's id is up to 128 letters, digits, "-", "_" and ".")");
  }
  if (store_.GetJob(id).ok()) return AlreadyExists("there is a job \"{}\" already", id);
  return CheckSettings(settings);
}

absl::StatusOr<v1::Job> Jobs::Submit(Submission submission, absl::FunctionRef<bool()> has_gone) {
  if (submission.input.kind != File::Kind::kInput) {
    return InvalidArgument("{} holds results, not requests", submission.input.id);
  }
  const std::lock_guard lock(checking_);
  const auto read = [&, source = store_.Read(submission.input)]() -> absl::StatusOr<std::string> {
    if (is_stopped_) return Unavailable("the server is shutting down");
    if (has_gone()) return Cancelled("the caller has gone");
    return source();
  };
  WEFT_ASSIGN_OR_RETURN(v1::Job job, CheckInput(read, submission.settings));
  if (job.settings().format() == v1::JobSettings::FORMAT_TEXT && !job.settings().raw() &&
      !has_chat_template_) {
    return FailedPrecondition("the model has no chat template: give --raw to continue each line");
  }
  if (submission.upload != nullptr) WEFT_RETURN_IF_ERROR(ProblemsOf(job));
  job.set_id(submission.id.empty() ? fmt::format("batch_{:016x}", RandomBits()) : submission.id);
  job.set_state(job.problems().empty() ? v1::Job::STATE_RUNNING : v1::Job::STATE_FAILED);
  job.set_created(std::time(nullptr));
  if (job.state() == v1::Job::STATE_FAILED) job.set_ended(job.created());
  job.set_input_file(submission.input.id);
  *job.mutable_model() = model_;
  WEFT_RETURN_IF_ERROR(store_.AddJob(job, submission.upload));
  runner_.Wake();
  return job;
}

absl::StatusOr<v1::Job> Jobs::Get(std::string_view id) {
  WEFT_ASSIGN_OR_RETURN(StoredJob stored, store_.GetJob(id));
  runner_.AddObstacle(stored.job);
  return std::move(stored.job);
}

absl::StatusOr<v1::JobList> Jobs::List(const Page& page) {
  WEFT_ASSIGN_OR_RETURN(v1::JobList list, store_.ListJobs(page));
  for (v1::Job& job : *list.mutable_jobs()) runner_.AddObstacle(job);
  return list;
}

absl::StatusOr<v1::Job> Jobs::Cancel(std::string_view id) {
  WEFT_ASSIGN_OR_RETURN(v1::Job job, store_.CancelJob(id));
  runner_.Wake();
  return job;
}

absl::Status Jobs::Delete(std::string_view id) {
  WEFT_RETURN_IF_ERROR(store_.DeleteJob(id));
  runner_.Wake();
  return absl::OkStatus();
}

absl::Status Jobs::ReadResults(const v1::ReadResultsRequest& request,
                               absl::FunctionRef<bool(const v1::Results&)> send) {
  WEFT_ASSIGN_OR_RETURN(const StoredJob stored, store_.GetJob(request.id()));
  auto next = static_cast<int64_t>(std::min(request.start(), stored.job.requests()));
  while (true) {
    WEFT_ASSIGN_OR_RETURN(v1::Results page, store_.ReadResults(stored.number, next));
    auto& results = *page.mutable_results();
    auto end = results.begin();
    for (; end != results.end(); ++end) {
      if (request.until_gap() && !std::cmp_equal(end->position(), next)) break;
      next = static_cast<int64_t>(end->position()) + 1;
    }
    results.erase(end, results.end());
    // One that was deleted meanwhile must not pass for whole.
    if (results.empty()) return store_.GetJob(request.id()).status();
    if (!send(page)) return Cancelled("the caller has gone");
  }
}

void Jobs::Stop() {
  if (!is_stopped_.exchange(true)) runner_.Stop();
}

absl::Status NoJobs() {
  return FailedPrecondition("this server has nowhere to keep jobs: start it with --state-dir");
}

}  // namespace weft::jobs
