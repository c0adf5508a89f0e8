// The store's jobs and their results.

#include <ctime>
#include <limits>

#include "base/status.h"
#include "base/units.h"
#include "coordinator/jobs/store.h"

namespace weft::jobs {
namespace {

void Count(const Outcome& outcome, v1::Job& job) {
  const uint64_t bytes = outcome.result.json().size() + 1;
  if (outcome.result.failed()) {
    job.set_failed(job.failed() + 1);
    job.set_error_bytes(job.error_bytes() + bytes);
  } else {
    job.set_succeeded(job.succeeded() + 1);
    job.set_output_bytes(job.output_bytes() + bytes);
  }
  job.set_prompt_tokens(job.prompt_tokens() + outcome.usage.prompt_tokens());
  job.set_cached_tokens(job.cached_tokens() + outcome.usage.cached_tokens());
  job.set_completion_tokens(job.completion_tokens() + outcome.usage.completion_tokens());
}

}  // namespace

absl::Status Store::AddJob(const v1::Job& job, const Upload* input) {
  return Write([&] {
    if (FindJob(job.id()).ok()) return AlreadyExists("there is a job \"{}\" already", job.id());
    if (input == nullptr) WEFT_RETURN_IF_ERROR(FindFile(job.input_file()).status());
    WEFT_RETURN_IF_ERROR(database_->Run("INSERT INTO jobs VALUES (NULL, ?, 0, ?, '')",
                                        {job.id(), job.input_file()}));
    const int64_t number = database_->last_inserted();
    WEFT_RETURN_IF_ERROR(Save({number, job}));
    if (input == nullptr) return absl::OkStatus();
    File file = input->file_;
    file.job = number;
    return Publish(file);
  });
}

absl::Status Store::Save(const StoredJob& stored) {
  const std::string bytes = stored.job.SerializeAsString();
  return database_->Run("UPDATE jobs SET is_running = ?, job = ? WHERE number = ?",
                        {int64_t{stored.job.state() == v1::Job::STATE_RUNNING},
                         Database::Blob{bytes}, stored.number});
}

absl::StatusOr<std::vector<StoredJob>> Store::SelectJobs(
    const char* sql, std::initializer_list<Database::Value> values) {
  std::vector<StoredJob> jobs;
  bool is_sound = true;
  WEFT_RETURN_IF_ERROR(database_->Run(sql, values, [&](Database::Row row) {
    jobs.push_back({row.Integer(0)});
    return is_sound = jobs.back().job.ParseFromString(std::string(row.Bytes(1)));
  }));
  if (!is_sound) return DataLoss("the store's record of job {} is damaged", jobs.back().number);
  return jobs;
}

absl::StatusOr<StoredJob> Store::FindJob(std::string_view id) {
  WEFT_ASSIGN_OR_RETURN(const auto jobs,
                        SelectJobs("SELECT number, job FROM jobs WHERE id = ?", {id}));
  if (jobs.empty()) return NotFound("there is no job \"{:.200}\"", id);
  return jobs[0];
}

absl::StatusOr<StoredJob> Store::GetJob(std::string_view id) {
  const std::lock_guard lock(mutex_);
  return FindJob(id);
}

absl::StatusOr<v1::JobList> Store::ListJobs(const Page& page) {
  const std::lock_guard lock(mutex_);
  StoredJob before = {std::numeric_limits<int64_t>::max()};
  if (!page.after.empty()) {
    WEFT_ASSIGN_OR_RETURN(before, FindJob(page.after));
  }
  WEFT_ASSIGN_OR_RETURN(
      std::vector<StoredJob> jobs,
      SelectJobs("SELECT number, job FROM jobs WHERE id IS NOT NULL AND number < ? "
                 "ORDER BY number DESC LIMIT ?",
                 {before.number, int64_t{page.limit} + 1}));
  v1::JobList list;
  list.set_has_more(std::ssize(jobs) > page.limit);
  if (list.has_more()) jobs.pop_back();
  for (StoredJob& stored : jobs) *list.add_jobs() = std::move(stored.job);
  return list;
}

absl::StatusOr<std::vector<StoredJob>> Store::RunningJobs() {
  const std::lock_guard lock(mutex_);
  return SelectJobs("SELECT number, job FROM jobs WHERE is_running ORDER BY +number", {});
}

absl::Status Store::Amend(int64_t job, absl::FunctionRef<void(v1::Job&)> change) {
  return Write([&] {
    WEFT_ASSIGN_OR_RETURN(
        auto found,
        SelectJobs("SELECT number, job FROM jobs WHERE number = ? AND id IS NOT NULL", {job}));
    if (found.empty()) return absl::OkStatus();
    change(found[0].job);
    return Save(found[0]);
  });
}

absl::StatusOr<v1::Job> Store::CancelJob(std::string_view id) {
  StoredJob stored;
  WEFT_RETURN_IF_ERROR(Write([&] {
    WEFT_ASSIGN_OR_RETURN(stored, FindJob(id));
    if (stored.job.state() != v1::Job::STATE_RUNNING) return absl::OkStatus();
    return End(stored, v1::Job::STATE_CANCELLED);
  }));
  return stored.job;
}

absl::Status Store::End(StoredJob& stored, v1::Job::State state) {
  v1::Job& job = stored.job;
  job.set_state(state);
  job.set_ended(std::time(nullptr));
  for (const bool has_errors : {false, true}) {
    const uint64_t bytes = has_errors ? job.error_bytes() : job.output_bytes();
    if (bytes == 0) continue;
    WEFT_ASSIGN_OR_RETURN(File file, NewFile());
    file.name = fmt::format("{}_{}.jsonl", job.id(), has_errors ? "error" : "output");
    file.kind = has_errors ? File::Kind::kErrors : File::Kind::kOutput;
    file.job = stored.number;
    file.bytes = static_cast<int64_t>(bytes);
    WEFT_RETURN_IF_ERROR(Publish(file));
    *(has_errors ? job.mutable_error_file() : job.mutable_output_file()) = file.id;
  }
  return Save(stored);
}

absl::Status Store::DeleteJob(std::string_view id) {
  StoredJob stored;
  WEFT_RETURN_IF_ERROR(Write([&] {
    WEFT_ASSIGN_OR_RETURN(stored, FindJob(id));
    WEFT_RETURN_IF_ERROR(database_->Run(
        "UPDATE jobs SET id = NULL, is_running = 0 WHERE number = ?", {stored.number}));
    WEFT_ASSIGN_OR_RETURN(
        const std::vector<File> files,
        SelectFiles("SELECT * FROM files WHERE job = ? AND id NOT IN (SELECT input "
                    "FROM jobs WHERE is_running)",
                    {stored.number}));
    for (const File& file : files) WEFT_RETURN_IF_ERROR(Withdraw(file));
    return absl::OkStatus();
  }));
  SweepJob(stored.number);
  return absl::OkStatus();
}

absl::Status Store::AddResults(int64_t job, std::span<const Outcome> outcomes) {
  return Write([&] {
    WEFT_ASSIGN_OR_RETURN(
        auto found,
        SelectJobs("SELECT number, job FROM jobs WHERE number = ? AND is_running", {job}));
    if (found.empty()) return absl::OkStatus();
    StoredJob& stored = found[0];
    for (const Outcome& outcome : outcomes) {
      const v1::Result& result = outcome.result;
      // A commit that was said to have failed may have been made all the same.
      WEFT_RETURN_IF_ERROR(database_->Run(
          "INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?)",
          {job, static_cast<int64_t>(result.position()), int64_t{result.failed()}, result.json()}));
      if (database_->rows_changed() > 0) Count(outcome, stored.job);
    }
    const bool is_complete = stored.job.succeeded() + stored.job.failed() == stored.job.requests();
    return is_complete ? End(stored, v1::Job::STATE_COMPLETED) : Save(stored);
  });
}

absl::StatusOr<std::vector<bool>> Store::Answered(const StoredJob& job) {
  const std::lock_guard lock(mutex_);
  std::vector<bool> answered(job.job.requests());
  WEFT_RETURN_IF_ERROR(
      database_->Run("SELECT position FROM results WHERE job = ? AND position BETWEEN 0 AND ?",
                     {job.number, std::ssize(answered) - 1}, [&](Database::Row row) {
                       answered[row.Integer(0)] = true;
                       return true;
                     }));
  return answered;
}

absl::StatusOr<v1::Results> Store::ReadResults(int64_t job, int64_t start) {
  const std::lock_guard lock(mutex_);
  v1::Results page;
  int64_t bytes = 0;
  WEFT_RETURN_IF_ERROR(
      database_->Run("SELECT position, failed, json FROM results WHERE job = ? AND position >= ? "
                     "ORDER BY position",
                     {job, start}, [&](Database::Row row) {
                       v1::Result& result = *page.add_results();
                       result.set_position(row.Integer(0));
                       result.set_failed(row.Integer(1) != 0);
                       result.mutable_json()->assign(row.Bytes(2));
                       return (bytes += std::ssize(result.json())) < kMiB;
                     }));
  return page;
}

}  // namespace weft::jobs
