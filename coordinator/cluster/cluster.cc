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

internal::HostExperts ToMessage(HostExperts choice) {
  if (choice == HostExperts::kGpu) return internal::HOST_EXPERTS_GPU;
  return choice == HostExperts::kCpu ? internal::HOST_EXPERTS_CPU : internal::HOST_EXPERTS_FASTEST;
}

void WarnOfCompromises(const Selection& selection, const std::vector<const Member*>& members,
                       const std::optional<Promise>& promise) {
  const Member& first = *selection.members.front();
  for (const Member* member : members) {
    if (std::ranges::count(selection.members, member) == 0) {
      if (!member->hello.spare()) {
        LogWarning("{} gets no layers: too little memory, or too few layers", member->Label());
      }
    } else if (member->DeviceKind() != first.DeviceKind()) {
      LogWarning("{} is on {} and worker {} on {}, so the last bits of results depend on the split",
                 member->Label(), member->DeviceKind(), first.hello.name(), first.DeviceKind());
    }
  }
  if (const int64_t context = selection.placement.context_tokens;
      promise && context < promise->context_tokens) {
    LogWarning("these workers hold a context of only {} tokens, not {}", context,
               promise->context_tokens);
  }
}

void DescribeExpertLoad(const ModelSpec& spec, const Pipeline& pipeline, v1::Load& load) {
  for (size_t i = 0; i < pipeline.members().size(); ++i) {
    const Shard& shard = pipeline.placement().shards[i];
    const auto& counts = pipeline.members()[i]->heartbeat.expert_tokens();
    for (int layer = shard.layers.first; shard.owns_layers && layer < shard.layers.end(); ++layer) {
      const std::optional<ExpertsSpec>& experts = spec.layers[layer].feed_forward.experts;
      if (!experts) continue;
      v1::ExpertLoad& added = *load.add_experts();
      added.set_layer(layer);
      const int first = (layer - shard.layers.first) * experts->count;
      for (int at = first; at < first + experts->count; ++at) {
        added.add_tokens(at < counts.size() ? counts[at] : 0);
      }
    }
  }
}

}  // namespace

Cluster::Cluster(const ModelSpec& spec, internal::Welcome welcome, ClusterOptions options)
    : spec_(spec),
      options_(std::move(options)),
      survey_(spec),
      welcome_(std::move(welcome)),
      membership_(options_.lease),
      place_at_(Time()) {
  welcome_.set_measure_seconds(ToSeconds(survey_.ProductTime(options_.expected_workers == 1)));
}

Incarnation Cluster::Join(internal::Hello hello, std::shared_ptr<WorkerChannel> channel, Time now) {
  const Member& member = membership_.Join(std::move(hello), std::move(channel), now);
  const Incarnation incarnation = member.incarnation;
  if (const uint32_t version = member.hello.protocol_version();
      version != internal::PROTOCOL_VERSION) {
    Dismiss(member, FailedPrecondition("{} speaks protocol {}, but the coordinator speaks {}",
                                       member.Label(), version, int{internal::PROTOCOL_VERSION}));
  } else {
    internal::CoordinatorMessage message;
    *message.mutable_welcome() = welcome_;
    member.channel->Send(std::move(message));
  }
  return incarnation;
}

void Cluster::Leave(Incarnation incarnation, Time now) {
  if (const Member* member = membership_.Find(incarnation)) {
    Lose(*member, "its connection closed", now);
  }
}

std::optional<internal::StepResult> Cluster::Receive(Incarnation incarnation,
                                                     internal::WorkerMessage message, Time now) {
  Member* member = membership_.Find(incarnation);
  if (member == nullptr) return std::nullopt;
  membership_.Renew(*member, now);
  if (message.has_model_check()) {
    OnModelCheck(*member, message.model_check(), now);
    return std::nullopt;
  }
  if (message.has_link_speed()) survey_.Record(*member, message.link_speed());
  if (!pipeline_ || !pipeline_->Has(*member)) return std::nullopt;

  // A message that is absent has epoch 0, and one from an earlier epoch means nothing now.
  const uint64_t epoch = pipeline_->epoch();
  if (message.heartbeat().epoch() == epoch) {
    if (message.heartbeat().loaded_bytes() != member->heartbeat.loaded_bytes() ||
        message.heartbeat().fetched_bytes() != member->heartbeat.fetched_bytes()) {
      pipeline_->MarkProgress(now);
    }
    // The experts' counts come only when they have changed.
    if (message.heartbeat().expert_tokens().empty()) {
      message.mutable_heartbeat()->mutable_expert_tokens()->Swap(
          member->heartbeat.mutable_expert_tokens());
    }
    member->heartbeat = std::move(*message.mutable_heartbeat());
  } else if (message.loaded().epoch() == epoch) {
    OnLoaded(*member, message.loaded());
  } else if (message.fault().epoch() == epoch) {
    OnFault(*member, message.fault(), now);
  } else if (message.result().epoch() == epoch && pipeline_->loaded()) {
    pipeline_->MarkCompleted(message.result().step(), now);
    return std::move(*message.mutable_result());
  }
  return std::nullopt;
}

void Cluster::OnModelCheck(Member& member, const internal::ModelCheck& check, Time now) {
  if (!check.error().empty()) {
    return Dismiss(member, FailedPrecondition("{} was refused: {}", member.Label(), check.error()));
  }
  LogInfo("{} joined", member.Label());
  member.has_model = true;
  member.speeds = check.speeds();
  // The user's own plan stands for as long as its workers do.
  const bool follows_plan = pipeline_ && membership_.epoch() == 1 && options_.placement.has_plan();
  if (!place_at_ && !follows_plan) place_at_ = now;
}

void Cluster::OnLoaded(Member& member, const internal::Loaded& loaded) {
  member.transport = loaded.transport();
  if (!loaded.fallback().empty()) LogWarning("{}: {}", member.Label(), loaded.fallback());
  pipeline_->MarkLoaded(member);
  if (!pipeline_->loaded()) return;
  for (const Member* stage : pipeline_->members()) {
    membership_.Find(stage->incarnation)->has_served = true;
  }
  if (!promise_) {
    promise_ = Promise{std::ssize(pipeline_->members()), pipeline_->placement().context_tokens};
  }
  failure_ = absl::OkStatus();
  failed_links_.clear();
  LogInfo("epoch {} is serving", pipeline_->epoch());
}

void Cluster::OnFault(const Member& member, const internal::Fault& fault, Time now) {
  const Member* culprit = Blame(member, fault);
  const absl::Status cause = Unavailable("{} failed: {}", member.Label(), fault.message());
  Fail(cause, now);
  if (culprit != nullptr) Dismiss(*culprit, cause);
}

// The worker that would make every later epoch fail in the same way, if there is one.
const Member* Cluster::Blame(const Member& reporter, const internal::Fault& fault) {
  if (fault.phase() == internal::Fault::PHASE_LOADING) return &reporter;
  const Pipeline::LinkEnds* link = pipeline_->FindLink(fault.link_key());
  if (link == nullptr) return nullptr;
  const Member& from = *link->from;
  const Member& to = *link->to;
  // The first time, one end may just have died. Between workers that have served, it is a fault of
  // the network, which may heal.
  if (failed_links_.emplace(from.incarnation, to.incarnation).second) return nullptr;
  if (!to.has_served) return &to;
  return from.has_served ? nullptr : &from;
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
  if (!has_served()) Stop(reason);
  if (!stopped_) LogWarning("dismissed worker {}: {}", member.hello.name(), Message(reason));
  internal::CoordinatorMessage message;
  message.mutable_dismissal()->set_reason(Message(reason));
  member.channel->Send(std::move(message));
  membership_.Remove(member.incarnation);
}

void Cluster::Fail(const absl::Status& cause, Time now) {
  if (!has_served()) return Stop(cause);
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
  // After a long gap, it is this process that was suspended, and could have heard nobody.
  if (now - std::exchange(last_advance_, now) > options_.lease / 2) {
    membership_.RenewAll(now);
    if (pipeline_) pipeline_->MarkProgress(now);
  }
  for (const Incarnation incarnation : membership_.Expired(now)) {
    Lose(*membership_.Find(incarnation),
         fmt::format("it has been silent for {} s", ToSeconds(options_.lease)), now);
  }
  if (const Member* stuck =
          pipeline_ ? pipeline_->StuckSince(now - options_.step_timeout) : nullptr) {
    Lose(*stuck, fmt::format("it made no progress for {} s", ToSeconds(options_.step_timeout)),
         now);
  }
  if (!stopped_ && place_at_ && *place_at_ <= now &&
      (!pipeline_ || (pipeline_->loaded() && idle))) {
    Place(now);
  }
}

absl::Status Cluster::CheckAllJoined(const std::vector<const Member*>& members) const {
  const int64_t joined =
      std::ranges::count_if(members, [](const Member* member) { return !member->hello.spare(); });
  if (has_served() || joined >= options_.expected_workers) return absl::OkStatus();
  return Unavailable("{} of {} workers have joined", joined, options_.expected_workers);
}

absl::StatusOr<Selection> Cluster::Select(const std::vector<const Member*>& members) {
  if (promise_) {
    PlacementOptions automatic = options_.placement;
    automatic.DropPlan();
    return SelectBest(spec_, members, automatic, survey_.links(), *promise_);
  }
  WEFT_RETURN_IF_ERROR(CheckAllJoined(members));
  absl::StatusOr<Selection> selection =
      SelectAll(spec_, members, options_.placement, survey_.links());
  if (!selection.ok() && options_.expected_workers > 0) Stop(selection.status());
  return selection;
}

void Cluster::Place(Time now) {
  std::vector<const Member*> members = membership_.InStageOrder();
  std::erase_if(members, [](const Member* member) { return !member->has_model; });
  // Links are timed once nobody is still timing its products on the same cores.
  if (CheckAllJoined(members).ok() && !survey_.Advance(members, now)) {
    obstacle_ = Unavailable("the links are being timed");
    return;
  }
  place_at_.reset();
  absl::StatusOr<Selection> selection = Select(members);
  if (stopped_) return;
  obstacle_ = selection.status();
  if (!selection.ok()) return;
  WarnOfCompromises(*selection, members, promise_);
  if (pipeline_ && pipeline_->members() == selection->members) return;

  pipeline_.reset();
  for (const Member* member : selection->members) {
    membership_.Find(member->incarnation)->heartbeat.Clear();
  }
  internal::Assignment common;
  common.set_epoch(membership_.RaiseEpoch());
  common.set_mul_mat_q(options_.mul_mat_q);
  common.set_host_experts(ToMessage(options_.placement.host_experts));
  // Workers wait longer than the coordinator, which can tell which of them is at fault.
  common.set_step_timeout_seconds(2 * ToSeconds(options_.step_timeout));
  pipeline_.emplace(std::move(selection->members), std::move(selection->placement), common,
                    options_.gpu_transport, now);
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
    for (const Member* stage : pipeline_->members()) {
      v1::Worker& worker = *status.add_workers() = stage->Describe();
      worker.set_loaded_bytes(stage->heartbeat.loaded_bytes());
      worker.set_fetched_bytes(stage->heartbeat.fetched_bytes());
      if (pipeline_->loaded() && pipeline_->SendsOnward(*stage)) {
        worker.set_link(stage->transport == internal::TRANSPORT_NCCL ? "nccl" : "grpc");
      }
      worker.set_steps(stage->heartbeat.steps());
      worker.set_sent_bytes(stage->heartbeat.sent_bytes());
      worker.set_pages_read(stage->heartbeat.pages_read());
      worker.set_busy_seconds(stage->heartbeat.busy_seconds());
    }
    pipeline_->placement().Describe(status);
    DescribeExpertLoad(spec_, *pipeline_, *status.mutable_load());
  }
  for (const Member* member : membership_.InStageOrder()) {
    if (!pipeline_ || !pipeline_->Has(*member)) *status.add_workers() = member->Describe();
  }
  return status;
}

}  // namespace weft
