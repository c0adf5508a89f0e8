#include "coordinator/schedule/scheduler.h"

#include "tests/coordinator/fake_workers.h"
#include "tests/support/status.h"

namespace weft::scheduler_test {

using testing::FakeWorkers;
using testing::Must;

class TwoStages : public ::testing::Test {
 protected:
  void Add(int prompt_tokens) {
    ASSERT_OK(scheduler_.Add(++last_id_, {.prompt = std::vector<Token>(prompt_tokens, 1)}));
  }

  // Keeps the pipeline full until it has planned this many steps, and returns the last of them.
  std::vector<internal::StepPlan> Steps(size_t count, size_t returned) {
    std::vector<internal::StepPlan> plans;
    while (plans.size() < count) {
      if (std::optional<internal::StepPlan> plan = scheduler_.Plan()) {
        workers_.Submit(plans.emplace_back(*std::move(plan)));
      } else {
        Must(scheduler_.Complete(workers_.RunOldest()));
      }
    }
    return {plans.end() - returned, plans.end()};
  }

  Scheduler scheduler_{
      {.limits = {.step_tokens = 32, .steps_in_flight = 3, .slots = 16, .pages = 64},
       .steps_at_once = 2,
       .context_tokens = 1024,
       .max_queued = 20}};
  FakeWorkers workers_;
  RequestId last_id_ = 0;
};

TEST_F(TwoStages, ALoneStreamNeverWaitsForTheCoordinator) {
  Add(1);
  for (const internal::StepPlan& plan : Steps(10, 9)) {
    EXPECT_EQ(plan.sequences(0).sampled_in_step(), plan.step() - 1);
  }
}

TEST_F(TwoStages, DecodingSequencesFormAGroupForEachStage) {
  for (int i = 0; i < 16; ++i) Add(1 + i);
  for (const internal::StepPlan& plan : Steps(30, 10)) {
    EXPECT_EQ(plan.sequences_size(), 8);
    for (const internal::SequenceStep& sequence : plan.sequences()) {
      EXPECT_LT(sequence.sampled_in_step(), plan.step() - 1);
    }
  }
}

TEST_F(TwoStages, BatchWorkGivesUpSlotsAndBudgetAtOnce) {
  for (int i = 0; i < 60; ++i) ASSERT_OK(scheduler_.Add(kFirstBatchId + i, {.prompt = {2}}));
  Steps(10, 0);
  for (int i = 0; i < 4; ++i) Add(32);
  // The slots are free once the three steps in flight are done. The prompts then fill the steps.
  int prompt_tokens = 0;
  for (const internal::StepPlan& plan : Steps(7, 7)) {
    for (const internal::SequenceStep& sequence : plan.sequences()) {
      if (sequence.tokens_size() > 1) prompt_tokens += sequence.tokens_size();
    }
  }
  EXPECT_GT(prompt_tokens, 120);
  EXPECT_EQ(scheduler_.Load().preemptions(), 4);
}

TEST(Scheduler, StreamsThatBeganApartComeToTakeTurnsInFullSteps) {
  for (const int stages : {1, 2, 4}) {
    Scheduler scheduler({.limits = {64, 2 * stages + 1, 16, 64},
                         .steps_at_once = stages,
                         .context_tokens = 256,
                         .max_queued = 16});
    FakeWorkers workers;
    for (int turn = 0; turn < 80; ++turn) {
      if (turn < 16) {
        ASSERT_OK(scheduler.Add(turn, {.prompt = {1}}));
      }
      while (std::optional<internal::StepPlan> plan = scheduler.Plan()) {
        const bool is_full = plan->sequences_size() == 16 / stages;
        const bool stalls = plan->sequences(0).sampled_in_step() + stages > plan->step();
        EXPECT_TRUE(turn < 50 || (is_full && !stalls)) << stages << " stages";
        workers.Submit(*std::move(plan));
      }
      Must(scheduler.Complete(workers.RunOldest()));
    }
  }
}

TEST_F(TwoStages, ALongPromptNeitherStopsAStreamNorWaitsForIt) {
  Add(1);
  Steps(4, 0);
  Add(1000);
  int decoded = 0;
  for (const internal::StepPlan& plan : Steps(20, 20)) {
    decoded += plan.sequences_size() - 1;
    EXPECT_GE(plan.sequences().rbegin()->tokens_size(), 31);
    EXPECT_LT(plan.sequences(0).sampled_in_step(), plan.step() - 1);
  }
  EXPECT_EQ(decoded, 10);
}

TEST_F(TwoStages, SamplesComputeTheirPromptOnceAndShareItsPages) {
  ASSERT_OK(
      scheduler_.Add(1, {.prompt = std::vector<Token>(300, 1), .max_tokens = 2, .sequences = 8}));
  while (!scheduler_.idle()) {
    while (auto plan = scheduler_.Plan()) workers_.Submit(*std::move(plan));
    Must(scheduler_.Complete(workers_.RunOldest()));
  }
  EXPECT_EQ(scheduler_.Load().computed_tokens(), 299 + 8 * 2);
  EXPECT_EQ(scheduler_.Load().kv_tokens_peak(), (4 + 8) * kPageTokens);
}

TEST(PagePool, APageThatWasComputedAgainOutlastsItsIdleTwin) {
  PagePool pool(2);
  const std::vector<Token> tokens(kPageTokens, 1);
  const std::vector<int32_t> first = {pool.Take()};
  pool.Publish({}, tokens, first);
  pool.Release(first, 0);
  const std::vector<int32_t> second = {pool.Take()};
  pool.Publish({}, tokens, second);
  EXPECT_EQ(pool.Take(), first[0]);
  EXPECT_EQ(pool.Share(tokens).pages, second);
}

TEST(PagePool, EvictsTheEndOfTheLeastRecentlyUsedPrefix) {
  PagePool pool(4);
  const auto two_pages = [](Token token) {
    return std::vector<Token>(size_t{2} * kPageTokens, token);
  };
  const auto use = [&](Token token, uint64_t step) {
    const PagePool::Match match = pool.Share(two_pages(token));
    pool.Release(match.pages, step);
    return match.prefix.pages;
  };
  pool.CompleteStep(9);
  for (const Token token : {1, 2}) {
    const int32_t pages[] = {pool.Take(), pool.Take()};
    pool.Publish({}, two_pages(token), pages);
    pool.Release(pages, token);
  }
  EXPECT_EQ(use(1, 3), 2);
  EXPECT_EQ(pool.available(), 4);
  pool.Take();
  EXPECT_EQ(use(2, 4), 1);
  EXPECT_EQ(use(1, 5), 2);
  EXPECT_EQ(use(3, 6), 0);
}

TEST(Scheduler, BoundsTheLogitsOfAStepAndOfAReply) {
  constexpr int kVocabulary = 150000;
  Scheduler scheduler(
      {.limits = {128, 2, 4, 100}, .context_tokens = 4096, .vocabulary = kVocabulary});
  Request request = {.prompt = std::vector<Token>(100), .score_from = 51};
  request.setup.set_logits(true);
  EXPECT_ERROR(scheduler.Add(1, request), "logits were asked for 4045 tokens");
  request.max_tokens = 1;
  ASSERT_OK(scheduler.Add(2, request));
  const internal::SequenceStep step = scheduler.Plan()->sequences(0);
  EXPECT_EQ(step.outputs_size(), MostReturnedLogitRows(kVocabulary));
  EXPECT_EQ(step.tokens_size(), 50 + step.outputs_size());
}

TEST_F(TwoStages, RefusesWhatItCannotHoldOrDidNotAskFor) {
  EXPECT_ERROR(scheduler_.Complete({}), "a result for step 0");
  for (int i = 0; i < 20; ++i) Add(1);
  EXPECT_ERROR(scheduler_.Add(99, {.prompt = {1}}), "queue is full");
  internal::StepResult empty;
  empty.set_step(scheduler_.Plan()->step());
  EXPECT_ERROR(scheduler_.Complete(empty), "has 0 outputs, not 8");
}

}  // namespace weft::scheduler_test
