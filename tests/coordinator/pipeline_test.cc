#include "coordinator/cluster/pipeline.h"

#include "tests/support/status.h"

namespace weft::pipeline_test {

struct Recorder final : WorkerChannel {
  void Send(internal::CoordinatorMessage message) override { got.push_back(std::move(message)); }
  void Close() override {}

  std::vector<internal::CoordinatorMessage> got;
};

// Two stages of one layer. The first is a alone, and the second is b with expert workers c and d.
class PipelineTest : public ::testing::Test {
 protected:
  PipelineTest() {
    Placement placement = {.limits = {.open_steps = 2}};
    const ExpertRange shares[] = {{0, 7}, {0, 1}, {3, 4}, {1, 2}};
    std::vector<const Member*> members;
    for (int i = 0; i < 4; ++i) {
      members_[i].hello.set_name(std::string(1, static_cast<char>('a' + i)));
      members_[i].channel = channels_[i] = std::make_shared<Recorder>();
      members.push_back(&members_[i]);
      placement.shards.push_back(
          {.layers = {std::min(i, 1), 1}, .owns_layers = i < 2, .experts = {{shares[i]}}});
    }
    pipeline_.emplace(members, placement, internal::Assignment(), LinkPolicy(), LinkFaults(),
                      Time());
    for (const Member& member : members_) pipeline_->MarkLoaded(member);
    internal::StepPlan plan;
    plan.set_step(1);
    pipeline_->Submit(plan, Time());
  }

  const internal::Assignment& AssignmentOf(int member) const {
    return channels_[member]->got.front().assignment();
  }
  std::string Stuck() const { return pipeline_->StuckSince(Time())->hello.name(); }

  Member members_[4];
  std::shared_ptr<Recorder> channels_[4];
  std::optional<Pipeline> pipeline_;
};

TEST_F(PipelineTest, UnderTlsNcclStaysWithinAHostUnlessItIsAskedFor) {
  for (int i = 0; i < 4; ++i) {
    members_[i].hello.set_gpu("a GPU");
    members_[i].hello.set_gpu_uuid(std::to_string(i));
    members_[i].hello.set_host(i == 0 ? "far" : "near");
  }
  const auto owner_under = [&](const LinkPolicy& policy) {
    const Pipeline pipeline(pipeline_->members(), pipeline_->placement(), {}, policy, {}, Time());
    return channels_[1]->got.back().assignment();
  };
  EXPECT_EQ(owner_under({}).next().transport(), internal::TRANSPORT_NCCL_OR_GRPC);
  const internal::Assignment encrypted = owner_under({.encrypts = true});
  EXPECT_EQ(encrypted.next().transport(), internal::TRANSPORT_GRPC);
  EXPECT_EQ(encrypted.expert_workers(0).to().transport(), internal::TRANSPORT_NCCL_OR_GRPC);
  EXPECT_EQ(owner_under({internal::TRANSPORT_NCCL, true}).next().transport(),
            internal::TRANSPORT_NCCL);
}

TEST_F(PipelineTest, ExpertWorkersAreLinkedToTheirOwnerOnly) {
  const internal::Assignment& owner = AssignmentOf(1);
  EXPECT_EQ(owner.next().name(), "a");
  ASSERT_EQ(owner.expert_workers_size(), 2);
  const internal::ExpertPeer& peer = owner.expert_workers(1);
  const internal::Assignment& worker = AssignmentOf(3);
  EXPECT_FALSE(worker.has_next());
  EXPECT_EQ(worker.owner().to().name(), "b");
  EXPECT_EQ(peer.experts(0).count(), 2);
  EXPECT_EQ(peer.to().link_key(), worker.owner().from().link_key());
  EXPECT_EQ(peer.from().link_key(), worker.owner().to().link_key());

  const Pipeline::LinkEnds* back = pipeline_->FindLink(peer.from().link_key());
  ASSERT_NE(back, nullptr);
  EXPECT_EQ(back->from, &members_[3]);
  EXPECT_EQ(back->to, &members_[1]);
  EXPECT_EQ(pipeline_->FindLink(""), nullptr);
}

TEST_F(PipelineTest, OnlyOwnersGetPlans) {
  for (int i = 0; i < 4; ++i) EXPECT_EQ(channels_[i]->got.back().has_plan(), i < 2);
  EXPECT_EQ(&pipeline_->last_owner(), &members_[1]);
  EXPECT_EQ(pipeline_->StepsAtOnce(), 3);
}

TEST_F(PipelineTest, AStuckStepNamesTheWorkerThatIsAwaited) {
  members_[1].heartbeat.set_awaited_expert_worker(2);
  EXPECT_EQ(Stuck(), "a");
  members_[0].heartbeat.set_steps(1);
  EXPECT_EQ(Stuck(), "d");
  for (const int nobody : {0, 3}) {
    members_[1].heartbeat.set_awaited_expert_worker(nobody);
    EXPECT_EQ(Stuck(), "b");
  }
}

TEST_F(PipelineTest, AnOwnerThatHasFallenSilentCannotPassTheBlame) {
  members_[0].heartbeat.set_steps(1);
  members_[1].heartbeat.set_awaited_expert_worker(1);
  members_[2].lease_end += std::chrono::seconds(60);
  EXPECT_EQ(Stuck(), "b");
}

}  // namespace weft::pipeline_test
