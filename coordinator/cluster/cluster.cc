#include "coordinator/cluster/cluster.h"

#include <algorithm>

#include "base/log.h"
#include "base/status.h"
#include "coordinator/text/utf8.h"

namespace weft {
namespace {

// A worker's death often shows first as its neighbour's broken link. This pause lets the news
// arrive before the model is placed again, and paces the retries of a fault that persists.
constexpr Duration kPauseAfterFailure = std::chrono::milliseconds(500);

std::vector<Capacity> Capacities(const std::vector<const Member*>& members) {
  std::vector<Capacity> capacities;
  for (const Member* member : members) {
    const internal::Hello& hello = member->hello;
    capacities.push_back({"worker " + hello.name(), static_cast<int64_t>(hello.memory_bytes()),
                          static_cast<int>(hello.threads())});
  }
  return capacities;
}

}  // namespace

Cluster::Cluster(const ModelSpec& spec, internal::Assignment model, ClusterOptions options)
    : spec_(spec),
      common_(std::move(model)),
      options_(std::move(options)),
      membership_(options_.lease),
      place_at_(Time()) {
  common_.set_mul_mat_q(options_.mul_mat_q);
  // Workers wait longer than the coordinator, which can tell which of them is at fault.
  common_.set_step_timeout_seconds(2 * ToSeconds(options_.step_timeout));
}

Incarnation Cluster::Join(internal::Hello hello, std::shared_ptr<WorkerChannel> channel, Time now) {
  const Member& member = membership_.Join(std::move(hello), std::move(channel), now);
  const Incarnation incarnation = member.incarnation;
  if (const uint32_t version = member.hello.protocol_version();
      version != internal::PROTOCOL_VERSION) {
    const absl::Status mismatch =
        FailedPrecondition("{} speaks protocol {}, but the coordinator speaks {}", member.Label(),
                           version, int{internal::PROTOCOL_VERSION});
    if (!has_served_) Stop(mismatch);
    Dismiss(member, mismatch);
    return incarnation;
  }
  LogInfo("{} joined", member.Label());
  if (!place_at_) place_at_ = now;
  return incarnation;
}

void Cluster::Leave(Incarnation incarnation, Time now) {
  if (const Member* member = membership_.Find(incarnation))
    Lose(*member, "its connection closed", now);
}

std::optional<internal::StepResult> Cluster::Receive(Incarnation incarnation,
                                                     internal::WorkerMessage message, Time now) {
  Member* member = membership_.Find(incarnation);
  if (member == nullptr) return std::nullopt;
  membership_.Renew(*member, now);
  if (!pipeline_ || !pipeline_->Has(*member)) return std::nullopt;

  // A message that is absent has epoch 0, and one from an earlier epoch means nothing now.
  const uint64_t epoch = pipeline_->epoch();
  if (message.heartbeat().epoch() == epoch) {
    if (message.heartbeat().loaded_bytes() != member->heartbeat.loaded_bytes())
      pipeline_->MarkProgress(now);
    member->heartbeat = message.heartbeat();
  } else if (message.loaded().epoch() == epoch) {
    OnLoaded(*member);
  } else if (message.fault().epoch() == epoch) {
    OnFault(*member, message.fault(), now);
  } else if (message.result().epoch() == epoch && pipeline_->loaded()) {
    pipeline_->MarkCompleted(message.result().step(), now);
    return std::move(*message.mutable_result());
  }
  return std::nullopt;
}

void Cluster::OnLoaded(const Member& member) {
  pipeline_->MarkLoaded(member);
  if (!pipeline_->loaded()) return;
  for (const Member* stage : pipeline_->stages())
    membership_.Find(stage->incarnation)->has_served = true;
  has_served_ = true;
  failure_ = absl::OkStatus();
  LogInfo("epoch {} is serving", pipeline_->epoch());
}

void Cluster::OnFault(const Member& member, const internal::Fault& fault, Time now) {
  // Whoever would make the next epoch fail in the same way must go. Nobody can tell which end of a
  // link is to blame, so there it is the newcomers.
  std::vector<const Member*> culprits;
  for (const Member* stage : pipeline_->stages()) {
    if (fault.phase() == internal::Fault::PHASE_LOADING
            ? stage == &member
            : fault.phase() == internal::Fault::PHASE_LINKING && has_served_ &&
                  !stage->has_served) {
      culprits.push_back(stage);
    }
  }
  const absl::Status cause = Unavailable("{} failed: {}", member.Label(), fault.message());
  Fail(cause, now);
  for (const Member* culprit : culprits) Dismiss(*culprit, cause);
}

void Cluster::Lose(const Member& member, std::string_view how, Time now) {
  const absl::Status cause = Unavailable("{} was lost: {}", member.Label(), how);
  if (pipeline_ && pipeline_->Has(member)) {
    Fail(cause, now);
  } else if (!stopped_) {
    LogWarning("{}", Message(cause));
    if (!failure_.ok() && member.has_served) failure_ = cause;
    if (!pipeline_ && !place_at_) place_at_ = now;
  }
  member.channel->Close();
  membership_.Remove(member.incarnation);
}

void Cluster::Dismiss(const Member& member, const absl::Status& reason) {
  if (!stopped_) LogWarning("dismissed {}: {}", member.Label(), Message(reason));
  internal::CoordinatorMessage message;
  message.mutable_dismissal()->set_reason(Message(reason));
  member.channel->Send(std::move(message));
  membership_.Remove(member.incarnation);
}

void Cluster::Fail(const absl::Status& cause, Time now) {
  if (!has_served_) return Stop(cause);
  LogError("epoch {} is over: {}", membership_.epoch(), Message(cause));
  pipeline_.reset();
  failure_ = cause;
  place_at_ = now + kPauseAfterFailure;
}

void Cluster::Stop(const absl::Status& cause) {
  if (std::exchange(stopped_, true)) return;
  pipeline_.reset();
  failure_ = cause;
  obstacle_ = absl::OkStatus();
}

void Cluster::Advance(Time now, bool idle) {
  for (const Incarnation incarnation : membership_.Expired(now)) {
    Lose(*membership_.Find(incarnation),
         fmt::format("it has been silent for {} s", ToSeconds(options_.lease)), now);
  }
  if (const Member* stuck =
          pipeline_ ? pipeline_->StuckSince(now - options_.step_timeout) : nullptr) {
    Lose(*stuck, fmt::format("it made no progress for {} s", ToSeconds(options_.step_timeout)),
         now);
  }
  if (!stopped_ && place_at_ && *place_at_ <= now && (!pipeline_ || (pipeline_->loaded() && idle)))
    Place(now);
}

// Every worker but the spares. Spares stand in for workers that were lost.
absl::StatusOr<Placement> Cluster::Choose(std::vector<const Member*>& stages) const {
  stages = membership_.InStageOrder();
  const auto is_spare = [](const Member* member) { return member->hello.spare(); };
  const auto spares = std::ranges::stable_partition(stages, std::not_fn(is_spare));
  std::vector<const Member*> unused(spares.begin(), spares.end());
  stages.resize(stages.size() - unused.size());
  while (true) {
    absl::StatusOr<Placement> placement =
        PlanPlacement(spec_, Capacities(stages), options_.placement);
    const bool enough = placement.ok() && std::ssize(stages) >= options_.expected_workers;
    if (enough || !has_served_ || unused.empty()) return placement;
    stages.push_back(unused.front());
    unused.erase(unused.begin());
  }
}

void Cluster::Place(Time now) {
  place_at_.reset();
  std::vector<const Member*> stages;
  absl::StatusOr<Placement> placement = Choose(stages);
  if (!has_served_ && std::ssize(stages) < options_.expected_workers) {
    obstacle_ =
        Unavailable("{} of {} workers have joined", stages.size(), options_.expected_workers);
  } else if (!placement.ok() && !has_served_ && options_.expected_workers > 0) {
    Stop(placement.status());
  } else if (!placement.ok()) {
    if (!stages.empty()) LogWarning("cannot use these workers: {}", Message(placement.status()));
    obstacle_ = placement.status();
  } else if (!pipeline_ || pipeline_->stages() != stages) {
    pipeline_.reset();
    for (const Member* stage : stages) membership_.Find(stage->incarnation)->heartbeat.Clear();
    common_.set_epoch(membership_.RaiseEpoch());
    pipeline_.emplace(std::move(stages), *std::move(placement), common_, now);
  }
  if (pipeline_) obstacle_ = absl::OkStatus();
}

v1::ClusterStatus::State Cluster::state() const {
  if (stopped_) return v1::ClusterStatus::STATE_STOPPED;
  if (!pipeline_) return v1::ClusterStatus::STATE_WAITING;
  return pipeline_->loaded() ? v1::ClusterStatus::STATE_SERVING : v1::ClusterStatus::STATE_LOADING;
}

absl::Status Cluster::WhyNotServing() const {
  if (pipeline_ && pipeline_->loaded()) return absl::OkStatus();
  const std::string now = pipeline_ ? "the model is loading" : Message(obstacle_);
  return Unavailable("{}{}{}", Message(failure_), failure_.ok() || now.empty() ? "" : "; ", now);
}

v1::ClusterStatus Cluster::Status() const {
  v1::ClusterStatus status;
  status.set_state(state());
  status.set_detail(ValidUtf8(Message(WhyNotServing())));
  status.set_epoch(membership_.epoch());
  if (pipeline_) {
    for (const Member* stage : pipeline_->stages()) {
      v1::Worker& worker = *status.add_workers() = stage->Describe();
      worker.set_loaded_bytes(stage->heartbeat.loaded_bytes());
      worker.set_steps(stage->heartbeat.steps());
      worker.set_busy_seconds(stage->heartbeat.busy_seconds());
    }
    pipeline_->placement().Describe(status);
  }
  for (const Member* member : membership_.InStageOrder()) {
    if (!pipeline_ || !pipeline_->Has(*member)) *status.add_workers() = member->Describe();
  }
  return status;
}

}  // namespace weft
