#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "coordinator/cluster/membership.h"
#include "coordinator/cluster/pipeline.h"
#include "coordinator/cluster/selection.h"
#include "coordinator/cluster/survey.h"
#include "coordinator/placement/placement.h"
#include "model/spec.h"
#include "weft/internal/control.pb.h"
#include "weft/v1/cluster.pb.h"

namespace weft {

struct ClusterOptions {
  // How many workers, spares aside, the first start waits for. With 0 it waits until the model
  // fits.
  int expected_workers = 0;
  PlacementOptions placement;
  bool mul_mat_q = true;
  LinkPolicy links;
  // A worker that says nothing for this long is lost.
  Duration lease = std::chrono::seconds(4);
  // So is one that lives but makes no progress with a step, or with loading, for this long.
  Duration step_timeout = std::chrono::minutes(5);
  // From a failure, how long requests wait if the model cannot be placed,
  Duration grace = std::chrono::seconds(30);
  // and how long until it stops for good and has every worker fail. Before it has served, it waits
  // this long for each next worker, or `step_timeout` if that is longer.
  std::optional<Duration> exit_after;
};

// Keeps a pipeline running on whichever workers there are. No I/O and no threads.
//
// Until it has served once, any failure stops it for good, because that is a mistake in the set-up
// and someone is there to read the error. From then on a failure ends the epoch, and the model is
// placed again as soon as it fits.
class Cluster {
 public:
  // `spec` must outlive this.
  Cluster(const ModelSpec& spec, internal::Welcome welcome, ClusterOptions options);

  // What an incarnation says or does after it is lost or dismissed is ignored.
  Incarnation Join(internal::Hello hello, std::shared_ptr<WorkerChannel> channel, Time now);
  void Leave(Incarnation incarnation, Time now);
  // Returns the message's step result, if it has one that counts.
  std::optional<internal::StepResult> Receive(Incarnation incarnation,
                                              internal::WorkerMessage message, Time now);
  absl::Status Drain(std::string_view name_or_address, bool force, Time now);
  // Checks the deadlines, and places the model if that is due. A draining worker that the others
  // cannot do without stays until the cluster is `idle`. Call it many times in a lease.
  void Advance(Time now, bool idle);

  // Ends the epoch.
  void Fail(const absl::Status& cause, Time now);
  void Stop(const absl::Status& cause);

  v1::ClusterStatus::State state() const;
  // Null unless requests can be served, and then why not.
  Pipeline* serving() { return pipeline_ && pipeline_->loaded() ? &*pipeline_ : nullptr; }
  absl::Status WhyNotServing() const;
  // Why the last epoch failed, until another serves. OK if it ended by design.
  absl::Status outage_cause() const { return outage_ && !stopped_ ? failure_ : absl::OkStatus(); }
  // Whether service, while there is none, is likely to return.
  bool IsWorthWaitingFor(Time now) const { return !stopped_ && !IsHopeless(now, options_.grace); }
  bool has_served() const { return promise_.has_value(); }
  uint64_t epoch() const { return membership_.epoch(); }
  v1::ClusterStatus Status() const;

 private:
  struct Outage {
    Time start;
    int failed_epochs = 0;
  };

  bool IsHopeless(Time now, Duration patience) const;
  void PlaceSoon(Time now);
  void Place(Time now);
  void BeginEpoch(Selection selection, Time now);
  std::vector<const Member*> Candidates() const;
  absl::Status CheckAllJoined(const std::vector<const Member*>& members) const;
  absl::StatusOr<Selection> Select(const std::vector<const Member*>& members);
  absl::StatusOr<Selection> SelectWithoutDraining(std::vector<const Member*> members);
  void OnModelCheck(Member& member, const internal::ModelCheck& check, Time now);
  void OnLoaded(Member& member, const internal::Loaded& loaded);
  void OnFault(const Member& member, const internal::Fault& fault, Time now);
  void Lose(const Member& member, std::string_view how, Time now);
  void Refuse(const Member& member, const absl::Status& reason);
  void SeeOff(const Member& member, Time now);
  void Dismiss(const Member& member, const absl::Status& reason);
  void GiveUpIfDue(Time now);

  const ModelSpec& spec_;
  const ClusterOptions options_;
  Survey survey_;
  internal::Welcome welcome_;
  Membership membership_;
  std::optional<Pipeline> pipeline_;

  std::optional<Time> place_at_;    // Set when the members or the pipeline have changed.
  std::optional<Promise> promise_;  // Set once it has served.
  std::optional<Outage> outage_;
  std::optional<Time> last_arrival_;  // Of a worker, or else the start.
  LinkFaults link_faults_;
  Time last_advance_;
  bool has_replanned_ = false;  // Since it first served.
  bool stopped_ = false;
  absl::Status failure_;   // What ended the last epoch, until another serves.
  absl::Status obstacle_;  // Why there is no new one yet.
};

}  // namespace weft
