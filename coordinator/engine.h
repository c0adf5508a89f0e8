#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "coordinator/cluster/cluster.h"
#include "coordinator/schedule/scheduler.h"

namespace weft {

struct Drafting {
  int most_tokens = 0;
  std::unique_ptr<DraftSource> model;  // Without one, there are only n-grams.
};

// Joins the cluster to the scheduler: every event comes in here, and whatever steps it makes
// possible go out before the call returns. Thread-safe. It has no thread of its own and never waits
// under its lock, so status and health never queue behind compute.
class Engine {
 public:
  // These are called under the engine's lock, so they may only pass the news on.
  struct Listener {
    std::function<void()> on_queued;        // Once, unless the request is refused,
    std::function<void(Update)> on_update;  // which is an update with an error.
  };

  struct Service {
    uint64_t epoch;
    int64_t context_tokens;  // The longest that it has had.
  };

  // `on_serving` is told of each change in whether requests can be served. It must not call back.
  Engine(const ModelSpec& spec, internal::Welcome welcome, ClusterOptions options, int max_queued,
         Drafting drafting, std::function<void(bool)> on_serving,
         std::function<Time()> now = Clock::now);
  ~Engine();

  Incarnation WorkerJoined(internal::Hello hello, std::shared_ptr<WorkerChannel> channel);
  void WorkerSaid(Incarnation incarnation, internal::WorkerMessage message);
  void WorkerLeft(Incarnation incarnation);
  absl::Status DrainWorker(std::string_view name, bool force);
  // Lets deadlines pass. Call it several times a second.
  void Tick();
  // Fails every request, now and from now on.
  void Stop(const absl::Status& cause);

  // The request waits while the model is being placed and loaded, and for a time while it cannot
  // be.
  RequestId Submit(Request request, Listener listener, Priority priority = Priority::kInteractive);
  // Both ignore a request that has ended.
  void Obey(RequestId id, const Order& order);
  void Cancel(RequestId id);

  v1::ClusterStatus Status() const;
  // Or why requests cannot be served now.
  absl::StatusOr<Service> CurrentService() const;

 private:
  struct Arrival {
    Request request;
    Time time;
  };

  struct OpenQuestion {
    SequenceId sequence;
    Time deadline;
  };

  void Complete(internal::StepResult result);
  void Deliver(std::vector<Update> updates);
  void Settle();
  void FollowCluster();
  void QueueArrivals();
  void AskForDrafts();
  void Answer(uint64_t question, DraftAnswer answer);
  void RefuseThoseWhoWaitInVain(Time now);

  const int vocabulary_;
  const int max_queued_;
  const std::function<void(bool)> on_serving_;
  const std::function<Time()> now_;

  mutable std::mutex mutex_;  // Guards all below.

  Cluster cluster_;
  Scheduler scheduler_;
  bool is_serving_ = false;                  // As far as the scheduler knows.
  std::map<RequestId, Arrival> arrivals_;    // Those that the scheduler has yet to get.
  std::map<RequestId, Listener> listeners_;  // Of all open requests.
  RequestId last_id_ = 0;
  std::map<uint64_t, OpenQuestion> open_questions_;
  uint64_t last_question_ = 0;
  Drafting drafting_;
};

}  // namespace weft
