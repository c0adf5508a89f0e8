#include "coordinator/engine.h"

#include <algorithm>

#include "base/status.h"

namespace weft {
namespace {

// A script may well send its first request between starting a server and starting its workers.
constexpr Duration kWaitForFirstWorkers = std::chrono::seconds(10);

absl::Status CheckTokens(const internal::StepResult& result, int vocabulary) {
  const auto unknown = [&](const v1::TokenInfo& token) {
    return token.id() < 0 || token.id() >= vocabulary;
  };
  for (const internal::OutputResult& output : result.outputs()) {
    const auto& others = output.token().top_logprobs();
    if (unknown(output.token()) || std::any_of(others.begin(), others.end(), unknown)) {
      return DataLoss("step {} has a token outside the vocabulary", result.step());
    }
  }
  return absl::OkStatus();
}

}  // namespace

Engine::Engine(const ModelSpec& spec, internal::Welcome welcome, ClusterOptions options,
               int max_queued, std::function<void(bool)> on_serving)
    : vocabulary_(spec.vocabulary),
      max_queued_(max_queued),
      on_serving_(std::move(on_serving)),
      cluster_(spec, std::move(welcome), std::move(options)) {
  Settle();
}

Incarnation Engine::WorkerJoined(internal::Hello hello, std::shared_ptr<WorkerChannel> channel) {
  const std::lock_guard lock(mutex_);
  const Incarnation incarnation = cluster_.Join(std::move(hello), std::move(channel), Clock::now());
  Settle();
  return incarnation;
}

void Engine::WorkerSaid(Incarnation incarnation, internal::WorkerMessage message) {
  const std::lock_guard lock(mutex_);
  if (auto result = cluster_.Receive(incarnation, std::move(message), Clock::now())) {
    Deliver(*std::move(result));
  }
  Settle();
}

void Engine::WorkerLeft(Incarnation incarnation) {
  const std::lock_guard lock(mutex_);
  cluster_.Leave(incarnation, Clock::now());
  Settle();
}

void Engine::Tick() {
  const std::lock_guard lock(mutex_);
  Settle();
}

void Engine::Stop(const absl::Status& cause) {
  const std::lock_guard lock(mutex_);
  cluster_.Stop(cause);
  Settle();
}

RequestId Engine::Submit(Request request, Listener listener) {
  const std::lock_guard lock(mutex_);
  const RequestId id = ++last_id_;
  arrivals_[id] = {std::move(request), Clock::now(), cluster_.epoch()};
  listeners_[id] = std::move(listener);
  Settle();
  return id;
}

void Engine::Obey(RequestId id, const Order& order) {
  const std::lock_guard lock(mutex_);
  if (!listeners_.contains(id)) return;
  scheduler_->Obey(id, order);
  if (!scheduler_->Has(id)) listeners_.erase(id);
  Settle();
}

void Engine::Cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  if (listeners_.erase(id) == 0 || arrivals_.erase(id) > 0) return;
  scheduler_->Remove(id);
  Settle();
}

v1::ClusterStatus Engine::Status() const {
  const std::lock_guard lock(mutex_);
  v1::ClusterStatus status = cluster_.Status();
  if (scheduler_) status.mutable_load()->MergeFrom(scheduler_->Load());
  return status;
}

void Engine::Deliver(internal::StepResult result) {
  const absl::Status valid = CheckTokens(result, vocabulary_);
  absl::StatusOr<std::vector<Update>> updates =
      valid.ok() ? scheduler_->Complete(std::move(result)) : valid;
  if (!updates.ok()) {
    const Member& last = cluster_.serving()->last_owner();
    return cluster_.Fail(Annotate(updates.status(), last.Label()), Clock::now());
  }
  std::vector<RequestId> ending;
  for (Update& update : *updates) {
    if (update.finished() || !update.error.ok()) ending.push_back(update.id);
    const Listener& listener = listeners_.at(update.id);
    listener.on_update(std::move(update));
  }
  for (const RequestId id : ending) {
    if (!scheduler_->Has(id)) listeners_.erase(id);
  }
}

// Brings the scheduler in line with the cluster, and fills the pipeline.
void Engine::Settle() {
  const Time now = Clock::now();
  cluster_.Advance(now, !scheduler_ || (scheduler_->idle() && arrivals_.empty()));
  FollowCluster();
  QueueArrivals(now);
  if (!scheduler_) return;
  while (const std::optional<internal::StepPlan> plan = scheduler_->Plan()) {
    cluster_.serving()->Submit(*plan, now);
  }
}

void Engine::FollowCluster() {
  const Pipeline* pipeline = cluster_.serving();
  if (scheduler_.has_value() == (pipeline != nullptr)) return;
  if (pipeline != nullptr) {
    const Placement& placement = pipeline->placement();
    scheduler_.emplace(SchedulerOptions{.epoch = pipeline->epoch(),
                                        .limits = placement.limits,
                                        .steps_at_once = pipeline->StepsAtOnce(),
                                        .context_tokens = placement.context_tokens,
                                        .vocabulary = vocabulary_,
                                        .max_queued = max_queued_});
  } else {
    scheduler_.reset();
    std::erase_if(listeners_, [&](const auto& entry) {
      if (arrivals_.contains(entry.first)) return false;
      entry.second.on_update({.id = entry.first, .error = cluster_.WhyNotServing()});
      return true;
    });
  }
  on_serving_(pipeline != nullptr);
}

void Engine::QueueArrivals(Time now) {
  for (auto next = arrivals_.begin(); next != arrivals_.end();) {
    const auto entry = next++;
    auto& [id, arrival] = *entry;
    if (!scheduler_ && IsWorthWaiting(arrival, now)) continue;
    const absl::Status queued =
        scheduler_ ? scheduler_->Add(id, std::move(arrival.request)) : cluster_.WhyNotServing();
    if (queued.ok()) {
      listeners_.at(id).on_queued();
    } else {
      listeners_.extract(id).mapped().on_update({.id = id, .error = queued});
    }
    arrivals_.erase(entry);
  }
}

bool Engine::IsWorthWaiting(const Arrival& arrival, Time now) const {
  const bool first_start = !cluster_.has_served() && now < arrival.time + kWaitForFirstWorkers;
  // Three tries are enough to be rid of a newcomer that cannot be linked.
  return (first_start || cluster_.placing()) && cluster_.epoch() <= arrival.epoch + 3 &&
         cluster_.state() != v1::ClusterStatus::STATE_STOPPED;
}

}  // namespace weft
