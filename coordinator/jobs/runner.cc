#include "coordinator/jobs/runner.h"

#include <algorithm>
#include <optional>

#include "base/log.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/jobs/input.h"
#include "coordinator/reply/parts.h"
#include "coordinator/text/utf8.h"

namespace weft::jobs {
namespace {

// Between looks at a cluster that is not serving, or tries of a store that has failed.
constexpr Duration kRetryInterval = std::chrono::milliseconds(50);
constexpr int64_t kMostOpenBytes = 64 * kMiB;

}  // namespace

// A running job's requests that have yet to begin.
struct Runner::Feed {
  StoredJob stored;
  std::optional<Lines> lines;  // While it is being read.
  std::vector<bool> answered;
  bool is_empty = false;
  std::stop_source stop;
};

// One request. Each of its replies belongs to the generator until that prompt's event has come.
struct Runner::Task {
  std::shared_ptr<Feed> feed;
  int64_t position;
  int64_t bytes;
  ClientJson custom_id;
  openai::Completion completion;

  uint64_t epoch = 0;  // In which it was last started.
  std::vector<v1::GenerateResponse> replies;
  std::map<size_t, absl::Status> endings;
  absl::Status error;
};

absl::Status CheckModel(const v1::Job& job, const v1::JobModel& served) {
  const v1::JobModel& own = job.model();
  if (own.fingerprint() != served.fingerprint()) {
    return FailedPrecondition("it was begun with the model {} ({}), and this is {} ({})",
                              own.name(), own.fingerprint(), served.name(), served.fingerprint());
  }
  if (own.settings() == served.settings()) return absl::OkStatus();
  const auto describe = [](const std::string& flags) {
    return flags.empty() ? "its defaults" : flags;
  };
  return FailedPrecondition("it was begun with the model under {}, not under {}",
                            describe(own.settings()), describe(served.settings()));
}

Runner::Runner(Store& store, const Engine& engine, Generator& generator, v1::JobModel model,
               int window)
    : store_(store),
      engine_(engine),
      generator_(generator),
      model_(std::move(model)),
      window_(window),
      thread_(&Runner::Main, this) {}

void Runner::Stop() {
  events_->Close(absl::CancelledError());
  thread_ = {};
}

// Whatever ends during one commit shares the next, so a slow disk does not bound the rate.
void Runner::Main() {
  while (true) {
    const bool is_idle = feeds_.empty() && !must_find_jobs_;
    auto event = events_->Pop(Clock::now() + (is_idle ? std::chrono::hours(1) : kRetryInterval));
    for (; event.ok() && event->has_value(); event = events_->Pop(kAtOnce)) Take(**event);
    absl::Status status = Save();
    if (!event.ok()) break;
    if (must_find_jobs_) status.Update(FindJobs());
    if (const auto service = engine_.CurrentService(); service.ok() && status.ok()) {
      status = Fill(*service);
    }
    // A job has been deleted in the middle of a read, and Wake is about to be called.
    if (!absl::IsNotFound(status)) Report(status);
  }
  for (const auto& [number, feed] : feeds_) feed->stop.request_stop();
}

void Runner::Take(const Event& event) {
  must_find_jobs_ |= event.task == nullptr;
  if (event.task == nullptr) return;
  Task& task = *event.task;
  task.endings[event.prompt] = event.status;
  if (task.endings.size() < task.replies.size()) return;
  if (task.feed->stop.stop_requested()) return Retire(task);
  for (const auto& [prompt, status] : task.endings) {
    task.error.Update(task.replies.size() > 1 ? Annotate(status, fmt::format("prompt {}", prompt))
                                              : status);
  }
  // That is the cluster's fault, and must not become the request's result.
  if (absl::IsUnavailable(task.error)) return parked_.push_back(event.task);
  const auto& [number, job] = task.feed->stored;
  unsaved_[number].push_back(
      task.error.ok() ? Success(job, task.position, task.custom_id, task.completion, task.replies)
                      : Failure(job, task.position, task.custom_id, task.error));
  Retire(task);
}

absl::Status Runner::Save() {
  for (; !unsaved_.empty(); unsaved_.erase(unsaved_.begin())) {
    const auto& [number, outcomes] = *unsaved_.begin();
    WEFT_RETURN_IF_ERROR(store_.AddResults(number, outcomes));
    const auto feed = feeds_.find(number);
    must_find_jobs_ |= feed != feeds_.end() && feed->second->is_empty;
  }
  return absl::OkStatus();
}

absl::Status Runner::FindJobs() {
  WEFT_ASSIGN_OR_RETURN(std::vector<StoredJob> running, store_.RunningJobs());
  std::map<int64_t, std::shared_ptr<Feed>> ended = std::exchange(feeds_, {});
  for (StoredJob& stored : running) {
    if (auto known = ended.extract(stored.number)) {
      feeds_.insert(std::move(known));
    } else if (CheckModel(stored.job, model_).ok()) {
      feeds_[stored.number] = std::make_shared<Feed>(Feed{stored});
    }
  }
  for (const auto& [number, feed] : ended) {
    feed->stop.request_stop();
    unsaved_.erase(number);
  }
  std::erase_if(parked_, [&](const std::shared_ptr<Task>& task) {
    if (task->feed->stop.stop_requested()) Retire(*task);
    return task->feed->stop.stop_requested();
  });
  must_find_jobs_ = false;
  return absl::OkStatus();
}

absl::Status Runner::Fill(Engine::Service service) {
  for (const std::shared_ptr<Task>& task : std::exchange(parked_, {})) {
    task->epoch < service.epoch ? Start(task, service.epoch) : parked_.push_back(task);
  }
  for (const auto& [number, feed] : feeds_) {
    while (!feed->is_empty) {
      if (open_prompts_ >= window_ || open_bytes_ >= kMostOpenBytes) return absl::OkStatus();
      WEFT_RETURN_IF_ERROR(Begin(feed, service));
    }
  }
  return absl::OkStatus();
}

// Starts the feed's next request that has no result, if there is one.
absl::Status Runner::Begin(const std::shared_ptr<Feed>& feed, Engine::Service service) {
  v1::Job& job = feed->stored.job;
  if (job.context_tokens() == 0) {
    WEFT_RETURN_IF_ERROR(store_.Amend(feed->stored.number, [&](v1::Job& stored) {
      stored.set_context_tokens(service.context_tokens);
    }));
    job.set_context_tokens(service.context_tokens);
  }
  if (!feed->lines) {
    WEFT_ASSIGN_OR_RETURN(const File input, store_.GetFile(job.input_file()));
    WEFT_ASSIGN_OR_RETURN(feed->answered, store_.Answered(feed->stored));
    feed->lines.emplace(store_.Read(input));
  }
  Lines& lines = *feed->lines;
  do {
    WEFT_ASSIGN_OR_RETURN(const bool has_line, lines.Advance());
    if (!has_line || lines.position() >= std::ssize(feed->answered)) {
      feed->is_empty = true;
      feed->lines.reset();
      return absl::OkStatus();
    }
  } while (feed->answered[lines.position()]);

  absl::StatusOr<Entry> entry = ReadEntry(lines, job.settings());
  const auto task = std::make_shared<Task>(Task{feed, lines.position(), std::ssize(lines.text())});
  if (entry.ok()) task->custom_id = entry->custom_id;
  absl::StatusOr<openai::Completion> completion =
      entry.ok() ? ToCompletion(*std::move(entry), job.settings()) : entry.status();
  const absl::Status validity = completion.status();
  if (completion.ok()) task->completion = *std::move(completion);
  task->replies.resize(std::max<size_t>(task->completion.requests.size(), 1));
  ++open_tasks_;
  open_prompts_ += std::ssize(task->replies);
  open_bytes_ += task->bytes;
  validity.ok() ? Start(task, service.epoch) : events_->Push({task, 0, validity});
  return absl::OkStatus();
}

void Runner::Start(const std::shared_ptr<Task>& task, uint64_t epoch) {
  task->epoch = epoch;
  task->endings.clear();
  task->error = absl::OkStatus();
  for (size_t i = 0; i < task->replies.size(); ++i) {
    task->replies[i].Clear();
    generator_.Start(
        task->completion.requests[i], task->feed->stop.get_token(),
        {.on_queued = [] {},
         .on_part =
             [=](v1::GenerateResponse part) { AppendPart(std::move(part), task->replies[i]); },
         .on_end =
             [=, events = events_](absl::Status status) {
               events->Push({task, i, std::move(status)});
             }},
        Generator::BatchTerms{task->feed->stored.job.context_tokens()});
  }
}

void Runner::Retire(const Task& task) {
  --open_tasks_;
  open_prompts_ -= std::ssize(task.replies);
  open_bytes_ -= task.bytes;
}

void Runner::Report(const absl::Status& store_status) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(store_status_, store_status).ok() != store_status.ok()) {
    store_status.ok() ? LogInfo("jobs go on")
                      : LogError("jobs must wait: {}", Message(store_status));
  }
  const bool is_stalled = !parked_.empty() && std::ssize(parked_) == open_tasks_;
  cluster_status_ = is_stalled ? parked_.back()->error : absl::OkStatus();
}

void Runner::AddObstacle(v1::Job& job) const {
  if (job.state() != v1::Job::STATE_RUNNING) return;
  absl::Status obstacle = CheckModel(job, model_);
  const absl::Status service = engine_.CurrentService().status();
  const std::lock_guard lock(mutex_);
  job.set_store_failed(obstacle.ok() && !store_status_.ok());
  obstacle.Update(store_status_);
  obstacle.Update(service);
  obstacle.Update(cluster_status_);
  job.set_obstacle(ValidUtf8(Message(obstacle)));
}

}  // namespace weft::jobs
