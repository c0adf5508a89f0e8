#include "coordinator/engine.h"

#include <algorithm>

#include "base/status.h"
#include "base/trace.h"

namespace weft {
namespace {

// A script may well send its first request between starting a server and starting its workers.
constexpr Duration kWaitForFirstWorkers = std::chrono::seconds(10);
constexpr Duration kWaitForDraft = std::chrono::seconds(5);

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
               int max_queued, Drafting drafting, std::function<void(bool)> on_serving,
               std::function<Time()> now)
    : vocabulary_(spec.vocabulary),
      max_queued_(max_queued),
      on_serving_(std::move(on_serving)),
      now_(std::move(now)),
      cluster_(spec, std::move(welcome), std::move(options)),
      drafting_(std::move(drafting)) {
  Settle();
}

// Its last answers come in here.
Engine::~Engine() { drafting_.model.reset(); }

Incarnation Engine::WorkerJoined(internal::Hello hello, std::shared_ptr<WorkerChannel> channel) {
  const std::lock_guard lock(mutex_);
  const Incarnation incarnation = cluster_.Join(std::move(hello), std::move(channel), now_());
  Settle();
  return incarnation;
}

void Engine::WorkerSaid(Incarnation incarnation, internal::WorkerMessage message) {
  const std::lock_guard lock(mutex_);
  std::optional<Traced> traced;
  if (message.has_result()) traced.emplace("schedule", message.result().step());
  if (auto result = cluster_.Receive(incarnation, std::move(message), now_())) {
    Complete(*std::move(result));
  }
  Settle();
}

void Engine::WorkerLeft(Incarnation incarnation) {
  const std::lock_guard lock(mutex_);
  cluster_.Leave(incarnation, now_());
  Settle();
}

absl::Status Engine::DrainWorker(std::string_view name, bool force) {
  const std::lock_guard lock(mutex_);
  absl::Status status = cluster_.Drain(name, force, now_());
  Settle();
  return status;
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

RequestId Engine::Submit(Request request, Listener listener, Priority priority) {
  const std::lock_guard lock(mutex_);
  const RequestId id = ++last_id_ + (priority == Priority::kBatch ? kFirstBatchId : 0);
  arrivals_[id] = {std::move(request), now_()};
  listeners_[id] = std::move(listener);
  Settle();
  return id;
}

void Engine::Obey(RequestId id, const Order& order) {
  const std::lock_guard lock(mutex_);
  if (!listeners_.contains(id)) return;
  scheduler_.Obey(id, order);
  if (!scheduler_.Has(id)) listeners_.erase(id);
  Settle();
}

void Engine::Cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  if (listeners_.erase(id) == 0 || arrivals_.erase(id) > 0) return;
  scheduler_.Remove(id);
  Settle();
}

v1::ClusterStatus Engine::Status() const {
  const std::lock_guard lock(mutex_);
  v1::ClusterStatus status = cluster_.Status();
  v1::Load load = scheduler_.Load();
  load.set_queued_requests(load.queued_requests() + arrivals_.size());
  status.mutable_load()->MergeFrom(load);
  return status;
}

absl::StatusOr<Engine::Service> Engine::CurrentService() const {
  const std::lock_guard lock(mutex_);
  WEFT_RETURN_IF_ERROR(cluster_.WhyNotServing());
  return Service{cluster_.epoch(), scheduler_.full_context()};
}

void Engine::Complete(internal::StepResult result) {
  const absl::Status valid = CheckTokens(result, vocabulary_);
  absl::StatusOr<std::vector<Update>> updates =
      valid.ok() ? scheduler_.Complete(std::move(result)) : valid;
  if (updates.ok()) {
    AskForDrafts();
    return Deliver(*std::move(updates));
  }
  const Member& last = cluster_.serving()->last_owner();
  cluster_.Fail(Annotate(updates.status(), last.Label()), now_());
}

void Engine::AskForDrafts() {
  for (DraftQuestion& question : scheduler_.TakeQuestions()) {
    const uint64_t number = ++last_question_;
    open_questions_[number] = {question.sequence, now_() + kWaitForDraft};
    const auto answer = [this, number](DraftAnswer draft) {
      const std::lock_guard lock(mutex_);
      Answer(number, std::move(draft));
      Settle();
    };
    if (!drafting_.model->Ask(std::move(question), answer)) Answer(number, {});
  }
}

void Engine::Answer(uint64_t question, DraftAnswer answer) {
  const auto open = open_questions_.extract(question);
  if (open) scheduler_.Answer(open.mapped().sequence, std::move(answer));
}

void Engine::Deliver(std::vector<Update> updates) {
  std::vector<RequestId> ending;
  for (Update& update : updates) {
    if (update.finished() || !update.error.ok()) ending.push_back(update.id);
    const Listener& listener = listeners_.at(update.id);
    listener.on_update(std::move(update));
  }
  for (const RequestId id : ending) {
    if (!scheduler_.Has(id)) listeners_.erase(id);
  }
}

// Brings the scheduler in line with the cluster, and fills the pipeline.
void Engine::Settle() {
  const Time now = now_();
  cluster_.Advance(now, /*idle=*/listeners_.empty() || IsBatch(listeners_.begin()->first));
  FollowCluster();
  while (!open_questions_.empty() && now > open_questions_.begin()->second.deadline) {
    Answer(open_questions_.begin()->first, {.gives_up = true});
  }
  if (!is_serving_) return RefuseThoseWhoWaitInVain(now);
  QueueArrivals();
  while (const std::optional<internal::StepPlan> plan = scheduler_.Plan()) {
    cluster_.serving()->Submit(*plan, now);
  }
}

void Engine::FollowCluster() {
  const Pipeline* pipeline = cluster_.serving();
  if (std::exchange(is_serving_, pipeline != nullptr) == (pipeline != nullptr)) return;
  if (is_serving_) {
    const Placement& placement = pipeline->placement();
    Deliver(scheduler_.Resume({.epoch = pipeline->epoch(),
                               .limits = placement.limits,
                               .steps_at_once = pipeline->StepsAtOnce(),
                               .context_tokens = placement.context_tokens,
                               .vocabulary = vocabulary_,
                               .max_queued = max_queued_,
                               .drafts = {.most_tokens = drafting_.most_tokens,
                                          .has_model = drafting_.model != nullptr,
                                          .step_seconds = 1 / placement.prediction.decode,
                                          .token_cost = placement.prediction.draft_token_cost,
                                          .start_cost = placement.prediction.draft_start_cost}}));
  } else {
    Deliver(scheduler_.Suspend(cluster_.outage_cause()));
  }
  on_serving_(is_serving_);
}

void Engine::QueueArrivals() {
  for (auto& [id, arrival] : std::exchange(arrivals_, {})) {
    if (const absl::Status queued = scheduler_.Add(id, std::move(arrival.request)); queued.ok()) {
      listeners_.at(id).on_queued();
    } else {
      Deliver({{.id = id, .error = queued}});
    }
  }
}

void Engine::RefuseThoseWhoWaitInVain(Time now) {
  if (cluster_.IsWorthWaitingFor(now)) return;
  const bool is_first_start =
      !cluster_.has_served() && cluster_.state() != v1::ClusterStatus::STATE_STOPPED;
  std::vector<Update> refusals;
  for (const auto& [id, listener] : listeners_) {
    if (is_first_start && now < arrivals_.at(id).time + kWaitForFirstWorkers) break;
    arrivals_.erase(id);
    scheduler_.Remove(id);
    refusals.push_back({.id = id, .error = cluster_.WhyNotServing()});
  }
  Deliver(std::move(refusals));
}

}  // namespace weft
