#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/mailbox.h"
#include "coordinator/cluster/cluster.h"
#include "coordinator/schedule/scheduler.h"

namespace weft {

// Joins the cluster to the scheduler: every event comes in here, and whatever steps it makes
// possible go out before the call returns. Thread-safe. It has no thread of its own and never waits
// under its lock, so status and health never queue behind compute.
class Engine {
 public:
  // A request's updates. They wait for their reader, who therefore holds up nobody else.
  struct Ticket {
    RequestId id;
    std::shared_ptr<Mailbox<Update>> updates;
  };

  // `on_serving` is told of each change in whether requests can be served. It must not call back.
  Engine(const ModelSpec& spec, internal::Welcome welcome, ClusterOptions options,
         std::function<void(bool)> on_serving);

  Incarnation WorkerJoined(internal::Hello hello, std::shared_ptr<WorkerChannel> channel);
  void WorkerSaid(Incarnation incarnation, internal::WorkerMessage message);
  void WorkerLeft(Incarnation incarnation);
  // Lets deadlines pass. Call it several times a second.
  void Tick();
  // Fails every request, now and from now on.
  void Stop(const absl::Status& cause);

  // Waits while the model is being placed and loaded, and briefly for the first workers, unless
  // `abandoned` says that nobody is waiting for the answer any more.
  absl::StatusOr<Ticket> Submit(Request request, const std::function<bool()>& abandoned);
  void Cancel(RequestId id);

  v1::ClusterStatus Status() const;

 private:
  void Deliver(internal::StepResult result);
  void Settle();

  const int vocabulary_;
  const std::function<void(bool)> on_serving_;

  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable settled_;
  Cluster cluster_;
  std::optional<Scheduler> scheduler_;  // While the cluster is serving.
  std::map<RequestId, std::shared_ptr<Mailbox<Update>>> readers_;
  RequestId last_id_ = 0;
};

}  // namespace weft
