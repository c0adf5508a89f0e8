// Random requests of every kind, on pools that are far too small for them.

#include <algorithm>
#include <random>

#include "coordinator/schedule/scheduler.h"
#include "tests/coordinator/fake_workers.h"
#include "tests/support/status.h"

namespace weft::scheduler_simulation {

using testing::Must;
using testing::NextToken;

enum class Layers { kFull, kWindowed, kRecurrent };

class Simulation {
 public:
  Simulation(int seed, Layers layers)
      : random_(seed),
        options_{.limits = RandomLimits(layers),
                 .steps_at_once = Between(1, 4),
                 .context_tokens = 256,
                 .vocabulary = 100000,
                 .max_queued = kRequests,
                 .drafts = {.most_tokens = Between(0, 63),
                            .has_model = Between(0, 1) == 0,
                            .token_cost = Between(1, 20) / 100.0}},
        scheduler_(options_),
        workers_(options_.limits.trail) {}

  v1::Load Run() {
    for (RequestId added = 0; added < kRequests || !scheduler_.idle();) {
      if (added < kRequests && Between(0, 9) == 0) Add(++added + Between(0, 1) * kFirstBatchId);
      if (!open_.empty() && Between(0, 299) == 0) {
        Cancel(std::next(open_.begin(), Between(0, open_.size() - 1))->first);
      }
      // Orders come late, as from another thread.
      for (; !orders_.empty() && Between(0, 2) > 0; orders_.pop_front()) {
        scheduler_.Obey(orders_.front().first, orders_.front().second);
      }
      for (DraftQuestion& question : scheduler_.TakeQuestions())
        questions_.push_back(std::move(question));
      for (; !questions_.empty() && Between(0, 2) > 0; questions_.pop_front()) {
        scheduler_.Answer(questions_.front().sequence, Guess(questions_.front()));
      }
      while (std::optional<internal::StepPlan> plan = scheduler_.Plan()) {
        workers_.Submit(*std::move(plan));
      }
      EXPECT_LE(workers_.in_flight(), options_.limits.steps_in_flight);
      if (workers_.in_flight() > 0) {
        for (const Update& update : Must(scheduler_.Complete(workers_.RunOldest()))) Take(update);
      } else if (!scheduler_.idle() && orders_.empty() && questions_.empty()) {
        ADD_FAILURE() << "requests are waiting, but nothing is planned";
        break;
      }
    }
    EXPECT_TRUE(open_.empty());
    EXPECT_LE(workers_.longest_tables(), MostTableEntries(options_.limits));
    return scheduler_.Load();
  }

 private:
  static constexpr int kRequests = 30;

  struct Path {
    std::vector<Token> tokens;
    size_t mask_bytes = 0;
    bool finished = false;
  };
  struct Open {
    Request request;
    size_t next_to_score;
    std::vector<Path> paths;
    size_t beams_heard = 0;
  };

  int Between(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  StepLimits RandomLimits(Layers layers) {
    StepLimits limits = {Between(1, 100), Between(1, 5), Between(1, 8), Between(4, 12)};
    if (layers == Layers::kRecurrent) limits.trail = {.is_recurrent = true, .pages = Between(3, 9)};
    if (layers == Layers::kWindowed)
      limits.trail = {.window = Between(1, 140), .pages = Between(4, 9)};
    return limits;
  }

  std::vector<Token> RandomPrompt() {
    std::vector<Token> prompt(Between(1, 140));
    for (Token& token : prompt) token = Between(0, 199);
    if (Between(0, 1) == 0) return prompt;
    // A few stems, two of which have a second page in common, but not the first.
    const int stem = Between(0, 2);
    prompt.resize(Between(60, 200));
    for (int i = 0, end = std::min<int>(Between(60, 260), prompt.size()); i < end; ++i) {
      prompt[i] = i < kPageTokens ? stem : stem / 2;
    }
    return prompt;
  }

  void Add(RequestId id) {
    Request request = {.prompt = RandomPrompt(), .max_tokens = std::max(Between(-20, 200), 0)};
    request.shares_prefix = Between(0, 9) > 0;
    if (Between(0, 1) == 0) request.score_from = Between(1, 140);
    if (Between(0, 1) == 0) request.end_tokens = {Between(0, 199)};
    request.setup.mutable_sampling()->set_repeat_penalty(Between(1, 2));
    const int kind = Between(0, 5);
    if (kind == 0 && request.max_tokens > 0) {
      request.guidance = Guidance::kBeams;
      request.max_tokens = Between(1, 70);
    } else {
      if (kind == 1) request.guidance = Guidance::kMasks;
      if (Between(0, 3) == 0) request.sequences = Between(2, 4);
      request.setup.set_logits(request.sequences == 1 && Between(0, 2) == 0);
      request.forced.resize(Between(0, 3), 5);
    }
    open_[id] = {request, std::min<size_t>(request.score_from.value_or(999), request.prompt.size()),
                 std::vector<Path>(request.sequences, {request.prompt})};
    EXPECT_OK(scheduler_.Add(id, std::move(request)));
  }

  // Mostly right, and sometimes short or outside the vocabulary.
  DraftAnswer Guess(DraftQuestion question) {
    DraftAnswer answer = {.seconds_per_token = 0.01};
    for (int i = 0; i < question.count && Between(0, 19) > 0; ++i) {
      const int luck = Between(0, 19);
      const Token right = NextToken(question.tokens, question.setup.choice());
      answer.tokens.push_back(luck == 0 ? options_.vocabulary : luck == 1 ? right + 1 : right);
      question.tokens.push_back(right);
    }
    return answer;
  }

  void Cancel(RequestId id) {
    scheduler_.Remove(id);
    open_.erase(id);
  }

  void Take(const Update& update) {
    // After an End, there is nothing to compare what was in flight with.
    if (!open_.contains(update.id) && ended_.contains(update.id)) return;
    Open& open = open_.at(update.id);
    Path& path = open.paths.at(update.sequence);
    if (path.finished && ended_.contains(update.id)) return;
    EXPECT_FALSE(path.finished);
    for (const v1::TokenInfo& token : update.scored) {
      EXPECT_EQ(token.id(), open.request.prompt.at(open.next_to_score));
      EXPECT_EQ(token.logprob(), NextToken(std::span(path.tokens).first(open.next_to_score++)));
    }
    EXPECT_TRUE(!update.generated || update.generated->logprob() == NextToken(path.tokens));
    open.request.guidance == Guidance::kBeams ? TakeBeam(update, open) : TakeSample(update, open);
    if (!std::ranges::all_of(open.paths, &Path::finished)) return;
    EXPECT_TRUE(open.next_to_score == open.request.prompt.size());
    open_.erase(update.id);
  }

  bool IsFull(const Request& request, size_t length) const {
    const int64_t most = std::ssize(request.prompt) + *request.max_tokens;
    return std::cmp_equal(length, std::min(most, options_.context_tokens));
  }

  void TakeSample(const Update& update, Open& open) {
    const Request& request = open.request;
    Path& path = open.paths[update.sequence];
    path.finished = update.finished();
    EXPECT_TRUE(update.generated || !path.finished || request.max_tokens == 0);
    if (!update.generated) return;
    const bool is_forced = path.tokens.size() < request.prompt.size() + request.forced.size();
    const Token token = is_forced ? 5 : NextToken(path.tokens, update.sequence + path.mask_bytes);
    EXPECT_EQ(update.generated->id(), token);
    path.tokens.push_back(token);
    EXPECT_EQ(path.finished, IsFull(request, path.tokens.size()) ||
                                 std::ranges::count(request.end_tokens, token) > 0);
    if (path.finished) return;
    if (Between(0, 299) == 0) {
      path.finished = true;
      ended_.insert(update.id);
      orders_.emplace_back(update.id, End{update.sequence});
    } else if (request.guidance == Guidance::kMasks) {
      path.mask_bytes = Between(1, 9);
      const auto mask = std::make_shared<const std::string>(path.mask_bytes, 'x');
      orders_.emplace_back(update.id, Allow{update.sequence, mask});
    }
  }

  void TakeBeam(const Update& update, Open& open) {
    if (!update.generated) return;
    Path& path = open.paths[update.sequence];
    path.finished = update.finished();
    EXPECT_EQ(path.finished, IsFull(open.request, path.tokens.size() + 1));
    if (++open.beams_heard < open.paths.size() || path.finished) return;
    Branch branch;
    std::vector<Path> children;
    for (int count = Between(1, 6); count > 0; --count) {
      const Branch::Child child = {Between(0, open.paths.size() - 1), Between(0, 2)};
      branch.children.push_back(child);
      children.emplace_back(open.paths[child.parent]).tokens.push_back(child.token);
    }
    open.paths = std::move(children);
    open.beams_heard = 0;
    orders_.emplace_back(update.id, std::move(branch));
  }

  std::mt19937 random_;
  SchedulerOptions options_;
  Scheduler scheduler_;
  testing::FakeWorkers workers_;
  std::map<RequestId, Open> open_;
  std::set<RequestId> ended_;  // Those that were given an End.
  std::deque<std::pair<RequestId, Order>> orders_;
  std::deque<DraftQuestion> questions_;
};

class SimulatedScheduler : public ::testing::TestWithParam<Layers> {};

TEST_P(SimulatedScheduler, EveryRequestGetsItsOwnTokensAndEveryPageReturns) {
  uint64_t preemptions = 0;
  uint64_t cached_tokens = 0;
  uint64_t drafted = 0;
  uint64_t accepted = 0;
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const v1::Load load = Simulation(seed, GetParam()).Run();
    ASSERT_EQ(load.kv_tokens_used(), 0);
    ASSERT_EQ(load.trail_pages_used(), 0);
    preemptions += load.preemptions();
    cached_tokens += load.cached_tokens();
    drafted += load.drafted_tokens();
    accepted += load.accepted_tokens();
  }
  EXPECT_GT(accepted, 10000);
  EXPECT_GT(drafted - accepted, 10000);
  EXPECT_GT(preemptions, 200);
  EXPECT_GT(cached_tokens, 200 * kPageTokens);
}

INSTANTIATE_TEST_SUITE_P(Each, SimulatedScheduler,
                         ::testing::Values(Layers::kFull, Layers::kWindowed, Layers::kRecurrent));

}  // namespace weft::scheduler_simulation
