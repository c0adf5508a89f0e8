#include "coordinator/cluster/cluster.h"

#include "tests/coordinator/sized_spec.h"
#include "tests/support/status.h"

namespace weft::cluster_test {

using std::chrono::seconds;

struct FakeWorker final : WorkerChannel {
  void Send(internal::CoordinatorMessage message) override { last = std::move(message); }
  void Close() override { closed = true; }

  Incarnation incarnation = 0;
  internal::CoordinatorMessage last;
  internal::Heartbeat heartbeat;
  bool silent = false;
  bool closed = false;
};

class ClusterTest : public ::testing::Test {
 protected:
  // By default it holds two of the model's four layers.
  FakeWorker& Join(const std::string& name, int64_t mebibytes = 300, bool spare = false,
                   uint32_t version = internal::PROTOCOL_VERSION) {
    internal::Hello hello;
    hello.set_protocol_version(version);
    hello.set_name(name);
    hello.set_address(name + ":1");
    hello.set_memory_bytes(mebibytes * kMiB);
    hello.set_spare(spare);
    const auto& worker = workers_.emplace_back(std::make_shared<FakeWorker>());
    worker->incarnation = cluster_.Join(hello, worker, now_);
    internal::WorkerMessage checked;
    checked.mutable_model_check();
    cluster_.Receive(worker->incarnation, checked, now_);
    Advance();
    return *worker;
  }

  // Probes of links fail at once.
  void Advance() {
    cluster_.Advance(now_, idle_);
    for (const auto& worker : workers_) {
      if (!worker->last.has_link_probe()) continue;
      worker->last.Clear();
      internal::WorkerMessage answer;
      answer.mutable_link_speed();
      cluster_.Receive(worker->incarnation, answer, now_);
      cluster_.Advance(now_, idle_);
    }
  }

  void FinishLoading() {
    for (const auto& worker : workers_) {
      internal::WorkerMessage message;
      message.mutable_loaded()->set_epoch(worker->last.assignment().epoch());
      worker->heartbeat.set_epoch(message.loaded().epoch());
      cluster_.Receive(worker->incarnation, message, now_);
    }
  }

  void Pass(Duration duration) {
    for (const Time end = now_ + duration; now_ < end; now_ += std::chrono::milliseconds(250)) {
      for (const auto& worker : workers_) {
        internal::WorkerMessage message;
        *message.mutable_heartbeat() = worker->heartbeat;
        if (!worker->silent) cluster_.Receive(worker->incarnation, message, now_);
      }
      Advance();
    }
  }

  std::pair<FakeWorker&, FakeWorker&> Serve() {
    std::pair<FakeWorker&, FakeWorker&> pair = {Join("a"), Join("b")};
    FinishLoading();
    EXPECT_OK(cluster_.WhyNotServing());
    return pair;
  }

  void Report(FakeWorker& worker, uint64_t epoch, internal::Fault::Phase phase) {
    internal::WorkerMessage message;
    message.mutable_fault()->set_epoch(epoch);
    message.mutable_fault()->set_phase(phase);
    const internal::Assignment& assignment = worker.last.assignment();
    if (phase == internal::Fault::PHASE_DIALLING) {
      message.mutable_fault()->set_link_key(assignment.next().link_key());
    } else if (phase == internal::Fault::PHASE_ACCEPTING) {
      message.mutable_fault()->set_link_key(assignment.previous().link_key());
    }
    cluster_.Receive(worker.incarnation, message, now_);
  }

  const ModelSpec spec_ = testing::SizedSpec({100, 100, 100, 100});
  Cluster cluster_{
      spec_, {}, {.expected_workers = 2, .lease = seconds(4), .step_timeout = seconds(60)}};
  std::vector<std::shared_ptr<FakeWorker>> workers_;
  Time now_ = Time() + seconds(1000);
  bool idle_ = true;
};

TEST(Selection, OnlyLocalWorkersDifferencesInSpeedAreNoise) {
  for (const bool local : {false, true}) {
    Member fast, slow;
    for (Member* member : {&fast, &slow}) {
      member->hello.set_memory_bytes(kGiB);
      member->hello.set_local(local);
      member->speeds.mutable_device()->set_multiply_adds_per_second(member == &fast ? 2e11 : 1e11);
      member->speeds.mutable_device()->set_bytes_per_second(member == &fast ? 2e10 : 1e10);
    }
    const Selection selection = testing::Must(
        SelectAll(testing::SizedSpec(std::vector<int64_t>(30, 10)), {&fast, &slow}, {}, {}));
    EXPECT_NEAR(selection.placement.shards[selection.members[0] == &fast ? 0 : 1].layers.count,
                local ? 15 : 20, 1);
  }
}

TEST_F(ClusterTest, StagesFormARing) {
  const auto [a, b] = Serve();
  const internal::Assignment& first = a.last.assignment();
  const internal::Assignment& second = b.last.assignment();
  EXPECT_EQ(second.first_layer(), first.layers());
  EXPECT_EQ(first.next().address(), "b:1");
  EXPECT_EQ(first.next().link_key(), second.previous().link_key());
  EXPECT_EQ(second.next().link_key(), first.previous().link_key());
  EXPECT_NE(first.next().link_key(), second.next().link_key());
}

TEST_F(ClusterTest, AnotherProtocolStopsTheFirstStart) {
  Join("a");
  EXPECT_TRUE(Join("old", 300, false, 99).last.has_dismissal());
  EXPECT_EQ(cluster_.state(), v1::ClusterStatus::STATE_STOPPED);
  EXPECT_ERROR(cluster_.WhyNotServing(),
               fmt::format("old:1 speaks protocol 99, but the coordinator speaks {}",
                           int{internal::PROTOCOL_VERSION}));
}

TEST_F(ClusterTest, ASilentWorkerIsLostWhenItsLeaseEnds) {
  const auto [a, b] = Serve();
  b.silent = true;
  Pass(seconds(3));
  EXPECT_OK(cluster_.WhyNotServing());
  Pass(seconds(2));
  EXPECT_ERROR(cluster_.WhyNotServing(), "worker b at b:1 was lost: it has been silent");
  EXPECT_TRUE(b.closed);
  EXPECT_TRUE(a.last.has_release());
}

TEST_F(ClusterTest, ASuspendedCoordinatorBlamesNobody) {
  Serve();
  internal::StepPlan plan;
  plan.set_step(1);
  cluster_.serving()->Submit(plan, now_);
  cluster_.Advance(now_ + seconds(600), idle_);
  EXPECT_OK(cluster_.WhyNotServing());
}

TEST_F(ClusterTest, AStuckStepNamesTheStageThatHasIt) {
  const auto [a, b] = Serve();
  Pass(seconds(600));
  internal::StepPlan plan;
  plan.set_step(1);
  cluster_.serving()->Submit(plan, now_);
  a.heartbeat.set_steps(1);
  Pass(seconds(59));
  EXPECT_OK(cluster_.WhyNotServing());
  Pass(seconds(2));
  EXPECT_ERROR(cluster_.WhyNotServing(), "worker b at b:1 was lost: it made no progress");
}

TEST_F(ClusterTest, LoadingMayBeSlowButNotStill) {
  FakeWorker& a = Join("a");
  Join("b");
  a.heartbeat.set_epoch(1);
  for (int bytes = 1; bytes < 10; ++bytes) {
    a.heartbeat.set_loaded_bytes(bytes);
    Pass(seconds(50));
  }
  EXPECT_EQ(cluster_.state(), v1::ClusterStatus::STATE_LOADING);
  Pass(seconds(20));
  EXPECT_ERROR(cluster_.WhyNotServing(), "made no progress");
}

TEST_F(ClusterTest, NothingFromAnEarlierEpochCounts) {
  const auto [a, b] = Serve();
  Report(a, 1, internal::Fault::PHASE_RUNNING);
  Pass(seconds(1));
  FinishLoading();
  ASSERT_EQ(cluster_.serving()->epoch(), 2);
  Report(b, 1, internal::Fault::PHASE_RUNNING);
  EXPECT_OK(cluster_.WhyNotServing());
  internal::WorkerMessage late;
  late.mutable_result()->set_epoch(1);
  EXPECT_FALSE(cluster_.Receive(b.incarnation, late, now_));
}

TEST_F(ClusterTest, ANewcomerGetsAShareUnderLoadAndGoesIfItCannotBeLinked) {
  const auto [a, b] = Serve();
  idle_ = false;
  FakeWorker& c = Join("c");
  Pass(seconds(1));
  ASSERT_EQ(c.last.assignment().stage(), 1);
  Report(a, cluster_.epoch(), internal::Fault::PHASE_DIALLING);
  EXPECT_FALSE(c.last.has_dismissal());
  Pass(seconds(1));
  Report(c, cluster_.epoch(), internal::Fault::PHASE_ACCEPTING);
  EXPECT_TRUE(c.last.has_dismissal());
  Pass(seconds(1));
  FinishLoading();
  EXPECT_EQ(cluster_.serving()->members().size(), 2);
}

TEST_F(ClusterTest, ASpareTakesOverExactlyWhatWasLost) {
  const auto [a, b] = Serve();
  const FakeWorker& spare = Join("z", 300, /*spare=*/true);
  cluster_.Leave(a.incarnation, now_);
  Pass(seconds(1));
  EXPECT_EQ(spare.last.assignment().first_layer(), 0);
  EXPECT_EQ(b.last.assignment().first_layer(), 2);
}

TEST(Succession, TheNeighboursOfLostStagesShareTheirLayers) {
  Member members[5];
  std::vector<Holding> last;
  for (int i = 0; i < 5; ++i) {
    members[i].incarnation = i + 1;
    // The fourth is an expert worker of the third.
    last.push_back(
        {members[i].incarnation, "old", {.layers = {10 * (i - i / 3), 10}, .owns_layers = i != 3}});
  }
  const auto layers_of = [&](std::vector<const Member*> left) {
    std::vector<int> layers;
    for (const PlannedWorker& entry : Succeed(last, std::move(left)).plan)
      layers.push_back(entry.layers);
    return layers;
  };
  EXPECT_EQ(layers_of({&members[4], &members[3], &members[2], &members[0]}),
            (std::vector{15, 15, 0, 10}));
  EXPECT_EQ(layers_of({&members[1], &members[3]}), (std::vector{20, 20}));
  EXPECT_EQ(layers_of({&members[2]}), std::vector{40});
}

TEST_F(ClusterTest, ADrainingWorkerThatIsNeededStaysUntilIdlenessOrAReplacement) {
  const auto [a, b] = Serve();
  EXPECT_ERROR(cluster_.Drain("b", /*force=*/false, now_), "cannot do without worker b");
  idle_ = false;
  internal::WorkerMessage notice;
  notice.mutable_notice();
  cluster_.Receive(b.incarnation, notice, now_);
  Pass(seconds(100));
  EXPECT_OK(cluster_.WhyNotServing());
  const FakeWorker& c = Join("c");
  Pass(seconds(1));
  EXPECT_TRUE(b.last.has_dismissal() && b.last.dismissal().reason().empty());
  FinishLoading();
  EXPECT_OK(cluster_.WhyNotServing());

  cluster_.Receive(c.incarnation, notice, now_);
  idle_ = true;
  Pass(seconds(1));
  EXPECT_TRUE(c.last.has_dismissal());
  EXPECT_ERROR(cluster_.WhyNotServing(), "worker c at c:1 has left");
}

TEST_F(ClusterTest, RequestsWaitOutTheGraceAndAnyLoadButNotEndlessFailures) {
  const auto [a, b] = Serve();
  cluster_.Leave(b.incarnation, now_);
  Pass(seconds(29));
  EXPECT_TRUE(cluster_.IsWorthWaitingFor(now_));
  Pass(seconds(2));
  EXPECT_FALSE(cluster_.IsWorthWaitingFor(now_));
  Join("c");
  for (int failures = 1; failures <= 4; ++failures) {
    Pass(seconds(50));
    EXPECT_EQ(cluster_.IsWorthWaitingFor(now_), failures <= 3);
    Report(a, cluster_.epoch(), internal::Fault::PHASE_RUNNING);
  }
}

TEST_F(ClusterTest, WorkersThatHaveServedOutliveABadNetwork) {
  const auto [a, b] = Serve();
  for (int attempt = 0; attempt < 5; ++attempt) {
    Report(a, cluster_.epoch(), internal::Fault::PHASE_DIALLING);
    Pass(seconds(1));
  }
  FinishLoading();
  EXPECT_OK(cluster_.WhyNotServing());
}

TEST_F(ClusterTest, ANewcomerThatWouldCostContextChangesNothing) {
  Serve();
  Join("too small for a layer", 50);
  Join("too small for its cache", 140);
  Pass(seconds(1));
  EXPECT_EQ(cluster_.serving()->epoch(), 1);
}

TEST_F(ClusterTest, UselessWorkersDoNotHoldUpARecovery) {
  Join("a", 1000);
  const FakeWorker& b = Join("b");
  FinishLoading();
  Join("small", 8);
  Join("small spare", 8, /*spare=*/true);
  cluster_.Leave(b.incarnation, now_);
  Pass(seconds(1));
  FinishLoading();
  ASSERT_OK(cluster_.WhyNotServing());
  EXPECT_EQ(cluster_.serving()->members().size(), 1);
}

TEST_F(ClusterTest, SurplusWorkersWaitTheirTurn) {
  const auto [a, b] = Serve();
  for (const char* name : {"c", "d", "e", "f"}) Join(name);
  cluster_.Leave(a.incarnation, now_);
  Pass(seconds(1));
  FinishLoading();
  ASSERT_OK(cluster_.WhyNotServing());
  EXPECT_EQ(cluster_.serving()->members().size(), 4);
}

}  // namespace weft::cluster_test
