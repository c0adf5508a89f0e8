// Scheduler, membership and recovery together, on a fake clock and with random faults.
// WEFT_SIMULATION_SEEDS sets how many runs there are.

#include <algorithm>
#include <cstdlib>
#include <random>

#include "base/log.h"
#include "coordinator/engine.h"
#include "tests/coordinator/fake_workers.h"
#include "tests/coordinator/sized_spec.h"
#include "tests/support/status.h"

namespace weft::engine_simulation {

using std::chrono::milliseconds;
using testing::NextToken;

// A step that has this token kills the worker that computes it.
constexpr Token kPoison = 999;

// One incarnation of a worker. The last stage computes for them all.
struct Worker final : WorkerChannel {
  void Send(internal::CoordinatorMessage message) override { inbox.push_back(std::move(message)); }
  void Close() override { is_closed = true; }

  Incarnation incarnation = 0;
  std::deque<internal::CoordinatorMessage> inbox;
  std::deque<internal::WorkerMessage> outbox;
  std::optional<internal::Assignment> assignment;
  testing::FakeWorkers stage;
  Time frozen_until;
  bool is_closed = false;
  bool is_dead = false;
};

// Its answers come late, some across a recovery, and some never.
struct Drafts final : DraftSource {
  bool Ask(DraftQuestion question, std::function<void(DraftAnswer)> answer) override {
    if (open.size() > 2) return false;
    DraftAnswer draft;
    for (int i = 0; i < question.count; ++i) {
      question.tokens.push_back(NextToken(question.tokens, question.setup.choice()) +
                                (i == 3 ? 1 : 0));
      draft.tokens.push_back(question.tokens.back());
    }
    open.emplace_back([answer, draft] { answer(draft); });
    return true;
  }

  std::deque<std::function<void()>> open;
};

struct Outcome {
  int finished = 0;
  int poisoned = 0;
  int refused = 0;
  int drafts = 0;
  uint64_t epochs = 0;
};

class Simulation {
 public:
  explicit Simulation(int seed)
      : random_(seed),
        options_{.placement = {.kv_tokens = 64 * Between(4, 10),
                               .step_tokens = Between(8, 64),
                               .max_sequences = Between(1, 6)},
                 .grace = std::chrono::seconds(Between(0, 3) == 0 ? 1 : 600)} {}

  void Run(Outcome& outcome) {
    for (int i = 0; i < 3; ++i) Start();
    for (int turn = 0; turn < kStormyTurns || !open_.empty(); ++turn) {
      ASSERT_LT(turn, 100 * kStormyTurns) << "it hangs: " << engine_.Status().DebugString();
      now_ += milliseconds(50);
      if (turn < kStormyTurns && has_served_) Disturb();
      if (workers_.size() < 2 && Between(0, 49) == 0) Start();
      for (const auto& worker : std::vector(workers_)) Act(*worker);
      std::erase_if(workers_, [](const auto& worker) { return worker->is_dead; });
      for (; !drafts_->open.empty() && Between(0, 2) == 0; drafts_->open.pop_front()) {
        if (Between(0, 19) > 0) drafts_->open.front()();
        ++outcome.drafts;
      }
      engine_.Tick();
      for (const Update& update : std::exchange(updates_, {})) Take(update, outcome);
    }
    // Steps that are still in flight hold pages.
    for (int turn = 0; turn < 200 && engine_.Status().load().kv_tokens_used() > 0; ++turn) {
      now_ += milliseconds(50);
      for (const auto& worker : std::vector(workers_)) Act(*worker);
    }
    const v1::ClusterStatus status = engine_.Status();
    const v1::Load& load = status.load();
    EXPECT_EQ(load.kv_tokens_used() + load.running_requests() + load.queued_requests(), 0);
    EXPECT_TRUE(updates_.empty());
    outcome.epochs += status.epoch();
  }

 private:
  static constexpr int kStormyTurns = 600;

  struct Open {
    Request request;
    size_t next_to_score;
    std::vector<std::vector<Token>> paths;
    size_t heard = 0;  // Sequences that have finished or, of beams, reported in this round.
  };

  int Between(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  // Any two hold the model.
  void Start() {
    internal::Hello hello;
    hello.set_protocol_version(internal::PROTOCOL_VERSION);
    hello.set_name(std::to_string(++started_));
    hello.set_memory_bytes(Between(0, 2) == 0 ? kGiB : 62 * kMiB);
    hello.set_spare(has_served_ && Between(0, 4) == 0);
    const auto& worker = workers_.emplace_back(std::make_shared<Worker>());
    worker->incarnation = engine_.WorkerJoined(hello, worker);
  }

  void Kill(Worker& worker) {
    worker.is_dead = true;
    engine_.WorkerLeft(worker.incarnation);
  }

  void Disturb() {
    if (Between(0, 19) == 0) Submit();
    if (!open_.empty() && updates_.empty() && Between(0, 299) == 0) {
      engine_.Cancel(open_.begin()->first);
      open_.erase(open_.begin());
    }
    if (Between(0, 149) == 0 && workers_.size() < 5) Start();
    if (workers_.empty()) return;
    Worker& victim = *workers_[Between(0, workers_.size() - 1)];
    const int fault = Between(0, 399);
    if (fault == 0) Kill(victim);
    if (fault == 1) victim.frozen_until = now_ + milliseconds(Between(100, 7000));
    if (fault == 2) victim.outbox.emplace_back().mutable_notice();
    if (fault == 3 && victim.assignment) {
      internal::Fault& report = *victim.outbox.emplace_back().mutable_fault();
      report.set_epoch(victim.assignment->epoch());
      report.set_phase(internal::Fault::PHASE_RUNNING);
    }
  }

  // Messages lag both ways, so some come from epochs, and from incarnations, that are over.
  void Act(Worker& worker) {
    if (worker.is_dead || now_ < worker.frozen_until) return;
    for (; !worker.outbox.empty() && Between(0, 3) > 0; worker.outbox.pop_front()) {
      engine_.WorkerSaid(worker.incarnation, worker.outbox.front());
    }
    engine_.WorkerSaid(worker.incarnation, {});
    for (; !worker.inbox.empty() && !worker.is_dead && Between(0, 3) > 0;
         worker.inbox.pop_front()) {
      Obey(worker, worker.inbox.front());
    }
    if (worker.is_closed && !worker.is_dead) {
      Kill(worker);
      Start();
    }
  }

  void Obey(Worker& worker, const internal::CoordinatorMessage& message) {
    if (message.has_welcome()) worker.outbox.emplace_back().mutable_model_check();
    if (message.has_dismissal()) Kill(worker);
    if (message.has_release()) worker.assignment.reset();
    if (message.has_assignment()) {
      worker.assignment = message.assignment();
      worker.stage = {};
      worker.outbox.emplace_back().mutable_loaded()->set_epoch(worker.assignment->epoch());
    }
    if (!message.has_plan()) return;
    ASSERT_EQ(message.plan().epoch(), worker.assignment.value().epoch());
    if (worker.assignment->first_layer() + worker.assignment->layers() < spec_.layers.size())
      return;
    for (const internal::SequenceStep& sequence : message.plan().sequences()) {
      if (std::ranges::count(sequence.tokens(), kPoison) > 0) return Kill(worker);
      for (const int32_t page : sequence.new_pages()) EXPECT_LT(page, worker.assignment->pages());
    }
    worker.stage.Submit(message.plan());
    internal::StepResult& result = *worker.outbox.emplace_back().mutable_result();
    result = worker.stage.RunOldest();
    result.set_epoch(message.plan().epoch());
  }

  void Submit() {
    Request request = {.prompt = std::vector<Token>(Between(1, 150), Between(0, 1)),
                       .max_tokens = Between(1, 40)};
    request.prompt.back() = Between(0, 99) == 0 ? kPoison : Between(0, 199);
    if (Between(0, 2) == 0) request.score_from = Between(1, 150);
    const int kind = Between(0, 3);
    request.guidance = kind == 0   ? Guidance::kBeams
                       : kind == 1 ? Guidance::kMasks
                                   : Guidance::kNone;
    if (kind > 0) request.sequences = Between(1, 3);
    Open open = {request, std::min<size_t>(request.score_from.value_or(999), request.prompt.size()),
                 std::vector(request.sequences, request.prompt)};
    const auto on_update = [this](Update update) { updates_.push_back(std::move(update)); };
    open_.emplace(engine_.Submit(std::move(request), {[] {}, on_update}), std::move(open));
  }

  // An update for a request that has ended throws.
  void Take(const Update& update, Outcome& outcome) {
    Open& open = open_.at(update.id);
    const Request& request = open.request;
    if (!update.error.ok()) {
      // Bad luck may put an innocent request in as many failures.
      const bool is_poison = absl::IsInternal(update.error) && request.prompt.back() == kPoison;
      EXPECT_TRUE(absl::IsInternal(update.error) || options_.grace < std::chrono::seconds(600))
          << update.error;
      ++(is_poison                        ? outcome.poisoned
         : absl::IsInternal(update.error) ? innocents_
                                          : outcome.refused);
      EXPECT_LE(innocents_, 1);
      open_.erase(update.id);
      return;
    }
    std::vector<Token>& path = open.paths.at(update.sequence);
    for (const v1::TokenInfo& token : update.scored) {
      EXPECT_EQ(token.logprob(), NextToken(std::span(path).first(open.next_to_score++)));
    }
    if (!update.generated) return;
    EXPECT_EQ(update.generated->logprob(), NextToken(path));
    EXPECT_EQ(update.finished(), path.size() + 1 == request.prompt.size() + *request.max_tokens);
    if (request.guidance != Guidance::kBeams) {
      EXPECT_EQ(update.generated->id(), NextToken(path, update.sequence));
      path.push_back(update.generated->id());
      if (request.guidance == Guidance::kMasks) engine_.Obey(update.id, Allow{update.sequence});
      if (!update.finished()) return;
    }
    if (++open.heard < open.paths.size()) return;
    if (!update.finished()) return Rebranch(update.id, open);
    EXPECT_EQ(open.next_to_score, request.prompt.size());
    ++outcome.finished;
    open_.erase(update.id);
  }

  void Rebranch(RequestId id, Open& open) {
    Branch branch;
    std::vector<std::vector<Token>> children;
    for (int count = Between(1, 4); count > 0; --count) {
      const Branch::Child child = {Between(0, open.paths.size() - 1), Between(0, 199)};
      branch.children.push_back(child);
      children.emplace_back(open.paths[child.parent]).push_back(child.token);
    }
    open.paths = std::move(children);
    open.heard = 0;
    engine_.Obey(id, branch);
  }

  static ModelSpec Spec() {
    ModelSpec spec = testing::SizedSpec({7, 7, 7, 7});
    spec.vocabulary = kPoison + 1;
    return spec;
  }

  std::mt19937 random_;
  const ModelSpec spec_ = Spec();
  const ClusterOptions options_;
  Time now_ = Time() + std::chrono::hours(1);
  bool has_served_ = false;
  Drafts* const drafts_ = new Drafts;  // The engine's.
  Engine engine_{spec_,
                 {},
                 options_,
                 1000,
                 {8, std::unique_ptr<DraftSource>(drafts_)},
                 [this](bool) { has_served_ = true; },
                 [this] { return now_; }};
  std::vector<std::shared_ptr<Worker>> workers_;
  int started_ = 0;
  int innocents_ = 0;
  std::vector<Update> updates_;
  std::map<RequestId, Open> open_;
};

TEST(Engine, EveryRequestEndsOnceWithItsOwnTokensWhateverFails) {
  const char* setting = std::getenv("WEFT_SIMULATION_SEEDS");
  const int seeds = setting != nullptr ? std::atoi(setting) : 200;
  ConfigureLog("simulation", LogLevel::kError);
  Outcome outcome;
  for (int seed = 0; seed < seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation(seed).Run(outcome);
  }
  fmt::print("{} epochs: {} finished, {} poisoned, {} refused\n", outcome.epochs, outcome.finished,
             outcome.poisoned, outcome.refused);
  EXPECT_GT(outcome.epochs, 5 * seeds);
  EXPECT_GT(outcome.finished, 15 * seeds);
  EXPECT_GT(outcome.drafts, 5 * seeds);
  EXPECT_GT(outcome.poisoned, 0);
  EXPECT_GT(outcome.refused, 0);
}

}  // namespace weft::engine_simulation
