#include "coordinator/cluster/cluster.h"

#include <algorithm>
#include <functional>

#include "base/log.h"
#include "base/status.h"
#include "coordinator/text/utf8.h"

namespace weft {
namespace {

// A worker's death often shows first as its neighbour's broken link. This pause lets the news
// arrive before the model is placed again, and paces the retries of a fault that persists.
constexpr Duration kPauseAfterFailure = std::chrono::milliseconds(500);
// Workers tend to come and go in groups.
constexpr Duration kPauseAfterChange = std::chrono::milliseconds(100);
// More in one outage, and the fault is not a passing one.
constexpr int kMostFailedEpochs = 3;
// Less than a link's check takes to fail, so that a stuck worker's neighbours are not blamed.
constexpr Duration kLongestRelease = std::chrono::seconds(15);

internal::HostExperts ToMessage(HostExperts choice) {
  if (choice == HostExperts::kGpu) return internal::HOST_EXPERTS_GPU;
  return choice == HostExperts::kCpu ? internal::HOST_EXPERTS_CPU : internal::HOST_EXPERTS_FASTEST;
}

void WarnOfCompromises(const Selection& selection, const std::vector<const Member*>& members,
                       const std::optional<Promise>& promise) {
  const Member& first = *selection.members.front();
  for (const Member* member : members) {
    if (std::ranges::count(selection.members, member) == 0) {
      if (!member->hello.spare() && !member->is_draining) {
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

}  // namespace

Cluster::Cluster(const ModelSpec& spec, internal::Welcome welcome, ClusterOptions options)
    : spec_(spec),
      options_(std::move(options)),
      survey_(spec),
      welcome_(std::move(welcome)),
      membership_(options_.lease),
      place_at_(Time()) {
  welcome_.set_measure_seconds(ToSeconds(survey_.ProductTime(options_.expected_workers == 1)));
  welcome_.set_exit_after_seconds(ToSeconds(options_.exit_after.value_or(Duration())));
}

Incarnation Cluster::Join(internal::Hello hello, std::shared_ptr<WorkerChannel> channel, Time now) {
  const Member& member = membership_.Join(std::move(hello), std::move(channel), now);
  const Incarnation incarnation = member.incarnation;
  last_arrival_ = now;
  if (const uint32_t version = member.hello.protocol_version();
      version != internal::PROTOCOL_VERSION) {
    Refuse(member, FailedPrecondition("{} speaks protocol {}, but the coordinator speaks {}",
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
  if (const Duration most = std::min(kLongestRelease, options_.step_timeout);
      message.heartbeat().releasing_seconds() > ToSeconds(most)) {
    Lose(*member, fmt::format("it is still computing {} s after its epoch", ToSeconds(most)), now);
    return std::nullopt;
  }
  if (message.has_notice()) {
    if (!stopped_) LogInfo("{} is draining", member->Label());
    member->is_draining = true;
    PlaceSoon(now);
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

absl::Status Cluster::Drain(std::string_view name_or_address, bool force, Time now) {
  std::vector<const Member*> named = membership_.InStageOrder();
  std::erase_if(named, [&](const Member* member) {
    return member->hello.name() != name_or_address && member->hello.address() != name_or_address;
  });
  if (named.size() != 1) {
    return NotFound("{} workers have the name or address \"{}\"", named.size(), name_or_address);
  }
  Member& member = *membership_.Find(named[0]->incarnation);
  if (force) {
    SeeOff(member, now);
    return absl::OkStatus();
  }
  const bool was_draining = std::exchange(member.is_draining, true);
  const absl::Status fits =
      has_served() ? SelectWithoutDraining(Candidates()).status() : absl::OkStatus();
  if (!fits.ok()) {
    member.is_draining = was_draining;
    return FailedPrecondition("the others cannot do without {}: {}", member.Label(), Message(fits));
  }
  PlaceSoon(now);
  return absl::OkStatus();
}

void Cluster::OnModelCheck(Member& member, const internal::ModelCheck& check, Time now) {
  if (!check.error().empty()) {
    return Refuse(member, FailedPrecondition("{} was refused: {}", member.Label(), check.error()));
  }
  LogInfo("{} joined", member.Label());
  member.has_model = true;
  member.speeds = check.speeds();
  // The user's own plan stands for as long as its workers do.
  const bool follows_plan = pipeline_ && options_.placement.has_plan() && !has_replanned_;
  if (!follows_plan) PlaceSoon(now);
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
  promise_->holdings.clear();
  for (size_t i = 0; i < pipeline_->members().size(); ++i) {
    const Member& holder = *pipeline_->members()[i];
    promise_->holdings.push_back(
        {holder.incarnation, holder.hello.name(), pipeline_->placement().shards[i]});
  }
  failure_ = absl::OkStatus();
  outage_.reset();
  link_faults_.Forgive();
  LogInfo("epoch {} is serving", pipeline_->epoch());
}

// A worker goes if it would make every later epoch fail in the same way.
void Cluster::OnFault(const Member& member, const internal::Fault& fault, Time now) {
  const absl::Status cause = Unavailable("{} failed: {}", member.Label(), fault.message());
  const Member* culprit = fault.phase() == internal::Fault::PHASE_LOADING ? &member : nullptr;
  if (const Pipeline::LinkEnds* link = pipeline_->FindLink(fault.link_key())) {
    const auto [from, to] = *link;
    const LinkFaults::Remedy remedy =
        link_faults_.Record(*from, *to, fault.unreachable() && options_.links.may_relay);
    if (remedy == LinkFaults::Remedy::kRelay) {
      LogWarning(
          "{} cannot reach {}, so the coordinator will relay that link, which is slower ({})",
          from->Label(), to->Label(), fault.message());
      pipeline_.reset();
      return PlaceSoon(now);
    }
    // Between workers that have served, it is a fault of the network, which may heal. But if not
    // even the relay works, one of them could no longer join, and this finds out which.
    const Member* newer = to->has_served ? from : to;
    if (remedy == LinkFaults::Remedy::kNone && newer->has_served &&
        link_faults_.IsRelayed(*from, *to)) {
      Fail(cause, now);
      for (const Member* end : {from, to}) Lose(*end, "its link fails even when relayed", now);
      return;
    }
    if (remedy == LinkFaults::Remedy::kNone && !newer->has_served) culprit = newer;
  }
  Fail(cause, now);
  if (culprit != nullptr) Refuse(*culprit, cause);
}

void Cluster::Lose(const Member& member, std::string_view how, Time now) {
  const absl::Status cause = Unavailable("{} was lost: {}", member.Label(), how);
  if (pipeline_ && pipeline_->Has(member)) {
    Fail(cause, now);
  } else if (!stopped_) {
    LogWarning("{}", Message(cause));
    if (!failure_.ok() && member.has_served) failure_ = cause;
  }
  if (!pipeline_) PlaceSoon(now);
  member.channel->Close();
  membership_.Remove(member.incarnation);
}

void Cluster::Refuse(const Member& member, const absl::Status& reason) {
  if (!has_served()) Stop(reason);
  if (!stopped_) LogWarning("dismissed worker {}: {}", member.hello.name(), Message(reason));
  Dismiss(member, reason);
}

void Cluster::SeeOff(const Member& member, Time now) {
  if (pipeline_ && pipeline_->Has(member)) Fail(Unavailable("{} has left", member.Label()), now);
  if (!stopped_) LogInfo("{} has been drained", member.Label());
  if (!pipeline_) PlaceSoon(now);
  Dismiss(member, absl::OkStatus());
}

void Cluster::Dismiss(const Member& member, const absl::Status& reason) {
  internal::CoordinatorMessage message;
  message.mutable_dismissal()->set_reason(Message(reason));
  member.channel->Send(std::move(message));
  membership_.Remove(member.incarnation);
}

void Cluster::GiveUpIfDue(Time now) {
  if (stopped_ || !options_.exit_after) return;
  const Duration patience =
      has_served() ? *options_.exit_after : std::max(*options_.exit_after, options_.step_timeout);
  const bool has_waited = has_served() ? outage_.has_value() : now >= *last_arrival_ + patience;
  if (!has_waited || !IsHopeless(now, patience)) return;
  Stop(Unavailable("the model has not been served for {} s: {}", ToSeconds(patience),
                   Message(WhyNotServing())));
  for (const Member* member : membership_.InStageOrder()) Dismiss(*member, failure_);
}

void Cluster::Fail(const absl::Status& cause, Time now) {
  if (!has_served()) return Stop(cause);
  LogError("epoch {} is over: {}", membership_.epoch(), Message(cause));
  pipeline_.reset();
  failure_ = cause;
  if (!outage_) outage_ = Outage{now};
  ++outage_->failed_epochs;
  place_at_ = now + kPauseAfterFailure;
}

void Cluster::Stop(const absl::Status& cause) {
  if (std::exchange(stopped_, true)) return;
  pipeline_.reset();
  failure_ = cause;
  obstacle_ = absl::OkStatus();
}

void Cluster::Advance(Time now, bool idle) {
  if (!last_arrival_) last_arrival_ = now;
  // After a long gap, it is this process that was suspended, and could have heard nobody.
  if (now - std::exchange(last_advance_, now) > options_.lease / 2) {
    membership_.RenewAll(now);
    if (pipeline_) pipeline_->MarkProgress(now);
  }
  for (const Incarnation incarnation : membership_.Expired(now)) {
    Lose(*membership_.Find(incarnation),
         fmt::format("it has been silent for {} s", ToSeconds(options_.lease)), now);
  }
  for (const Incarnation incarnation : membership_.Unchecked(now - options_.step_timeout)) {
    Lose(*membership_.Find(incarnation),
         fmt::format("it has not opened the model in {} s", ToSeconds(options_.step_timeout)), now);
  }
  if (const Member* stuck =
          pipeline_ ? pipeline_->StuckSince(now - options_.step_timeout) : nullptr) {
    Lose(*stuck, fmt::format("it made no progress for {} s", ToSeconds(options_.step_timeout)),
         now);
  }
  if (!stopped_ && place_at_ && *place_at_ <= now && (!pipeline_ || pipeline_->loaded())) {
    Place(now);
  }
  for (const Incarnation incarnation : membership_.Draining()) {
    const Member& member = *membership_.Find(incarnation);
    const bool is_needed = place_at_ || (pipeline_ && pipeline_->Has(member) && !idle);
    if (stopped_ || !has_served() || !is_needed) SeeOff(member, now);
  }
  GiveUpIfDue(now);
}

// Loading has deadlines of its own, and may rightly take longer than anybody's patience.
bool Cluster::IsHopeless(Time now, Duration patience) const {
  const bool is_placing = place_at_ || pipeline_;
  if (!outage_) return !is_placing;
  return now >= outage_->start + patience &&
         (!is_placing || outage_->failed_epochs > kMostFailedEpochs);
}

void Cluster::PlaceSoon(Time now) {
  const Time soon = now + (has_served() ? kPauseAfterChange : Duration());
  place_at_ = std::min(place_at_.value_or(soon), soon);
}

std::vector<const Member*> Cluster::Candidates() const {
  std::vector<const Member*> members = membership_.InStageOrder();
  std::erase_if(members, [](const Member* member) { return !member->has_model; });
  return members;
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

absl::StatusOr<Selection> Cluster::SelectWithoutDraining(std::vector<const Member*> members) {
  const bool drops_any = std::erase_if(members, std::mem_fn(&Member::is_draining)) > 0;
  WEFT_ASSIGN_OR_RETURN(Selection selection, Select(members));
  const int64_t context = selection.placement.context_tokens;
  if (drops_any && pipeline_ && context < pipeline_->placement().context_tokens) {
    return ResourceExhausted("they would hold a context of only {} tokens, not {}", context,
                             pipeline_->placement().context_tokens);
  }
  return selection;
}

void Cluster::Place(Time now) {
  const std::vector<const Member*> members = Candidates();
  // Links are timed once nobody is still timing its products on the same cores.
  if (CheckAllJoined(members).ok() && !survey_.Advance(members, now)) {
    obstacle_ = Unavailable("the links are being timed");
    return;
  }
  place_at_.reset();
  absl::StatusOr<Selection> selection = SelectWithoutDraining(members);
  if (!selection.ok() && has_served() && !membership_.Draining().empty()) {
    if (pipeline_) return;
    selection = Select(members);
  }
  if (stopped_) return;
  obstacle_ = selection.status();
  if (!selection.ok()) {
    if (!pipeline_ && has_served() && !outage_) outage_ = Outage{now};
    return;
  }
  WarnOfCompromises(*selection, members, promise_);
  if (!pipeline_ || !std::ranges::is_permutation(pipeline_->members(), selection->members)) {
    BeginEpoch(*std::move(selection), now);
  }
}

void Cluster::BeginEpoch(Selection selection, Time now) {
  pipeline_.reset();
  has_replanned_ = has_served();
  for (const Member* member : selection.members) {
    membership_.Find(member->incarnation)->heartbeat.Clear();
  }
  internal::Assignment common;
  common.set_epoch(membership_.RaiseEpoch());
  common.set_mul_mat_q(options_.mul_mat_q);
  common.set_host_experts(ToMessage(options_.placement.host_experts));
  // Workers wait longer than the coordinator, which can tell which of them is at fault.
  common.set_step_timeout_seconds(2 * ToSeconds(options_.step_timeout));
  pipeline_.emplace(std::move(selection.members), std::move(selection.placement), common,
                    options_.links, link_faults_, now);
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
  if (pipeline_) pipeline_->Describe(spec_, status);
  for (const Member* member : membership_.InStageOrder()) {
    if (!pipeline_ || !pipeline_->Has(*member)) *status.add_workers() = member->Describe();
  }
  return status;
}

}  // namespace weft
