#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/mailbox.h"
#include "coordinator/engine.h"
#include "coordinator/generator.h"
#include "coordinator/jobs/store.h"

namespace weft::jobs {

// Why `job` may not run on `served`, or OK.
absl::Status CheckModel(const v1::Job& job, const v1::JobModel& served);

// Keeps a window of the stored jobs' requests open, and stores their results. It holds nothing that
// the store lacks but work in progress, so it may be killed at any moment. Thread-safe.
class Runner {
 public:
  // The first three must outlive it.
  Runner(Store& store, const Engine& engine, Generator& generator, v1::JobModel model, int window);
  ~Runner() { Stop(); }

  // A job has been added, cancelled or deleted.
  void Wake() { events_->Push({}); }
  // Stores what has finished, and abandons the rest.
  void Stop();
  // Says in a running job what holds it up.
  void AddObstacle(v1::Job& job) const;

 private:
  struct Feed;
  struct Task;
  // The end of one of a task's prompts. With no task, it is a call of Wake.
  struct Event {
    std::shared_ptr<Task> task;
    size_t prompt = 0;
    absl::Status status;
  };

  void Main();
  void Take(const Event& event);
  absl::Status Save();
  absl::Status FindJobs();
  absl::Status Fill(Engine::Service service);
  absl::Status Begin(const std::shared_ptr<Feed>& feed, Engine::Service service);
  void Start(const std::shared_ptr<Task>& task, uint64_t epoch);
  void Retire(const Task& task);
  void Report(const absl::Status& store_status);

  Store& store_;
  const Engine& engine_;
  Generator& generator_;
  const v1::JobModel model_;
  const int window_;
  // The generator's threads may outlast this.
  const std::shared_ptr<Mailbox<Event>> events_ = std::make_shared<Mailbox<Event>>();

  // These are the thread's.
  bool must_find_jobs_ = true;
  std::map<int64_t, std::shared_ptr<Feed>> feeds_;  // By the jobs' numbers.
  std::deque<std::shared_ptr<Task>> parked_;        // Until there are other workers.
  std::map<int64_t, std::vector<Outcome>> unsaved_;
  int64_t open_tasks_ = 0;  // Parked ones too.
  int64_t open_prompts_ = 0;
  int64_t open_bytes_ = 0;

  mutable std::mutex mutex_;  // Guards the next two.
  absl::Status store_status_;
  absl::Status cluster_status_;

  std::jthread thread_;
};

}  // namespace weft::jobs
