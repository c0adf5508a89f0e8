#include "worker/stage/slots.h"

#include "google/protobuf/text_format.h"
#include "tests/support/status.h"

namespace weft::slots_test {

// Applies `second` after a first step that leaves slot 0 with 2 tokens on page 3.
absl::StatusOr<int64_t> FirstPositionOf(const std::string& second) {
  Slots slots(7, {.step_tokens = 100, .steps_in_flight = 2, .slots = 2, .pages = 4},
              /*vocabulary=*/10);
  internal::StepPlan plan;
  WEFT_CHECK(google::protobuf::TextFormat::ParseFromString(
      "epoch: 7 step: 1 sequences { setup { sampling { top_p: 1 repeat_penalty: 1 } } "
      "new_pages: 3 tokens: [1, 2] outputs { row: 1 sample: true } }",
      &plan));
  testing::Must(slots.Apply(plan));
  WEFT_CHECK(google::protobuf::TextFormat::ParseFromString(second, &plan));
  WEFT_ASSIGN_OR_RETURN(const std::vector<SequenceRows> batch, slots.Apply(plan));
  return batch.front().first_position;
}

// A first step of 20 tokens, whose other fields are `fields`.
absl::Status StartWithTrail(TrailShape trail, const std::string& fields) {
  Slots slots(0, {.step_tokens = 100, .steps_in_flight = 2, .slots = 2, .pages = 4, .trail = trail},
              /*vocabulary=*/10);
  internal::StepPlan plan;
  WEFT_CHECK(google::protobuf::TextFormat::ParseFromString(
      "step: 1 sequences { setup { sampling { top_p: 1 repeat_penalty: 1 } } new_pages: 3 " +
          fields + " }",
      &plan));
  internal::SequenceStep& sequence = *plan.mutable_sequences(0);
  for (int row = 0; row < 20; ++row) {
    sequence.add_tokens(1);
    if (sequence.drafted() == 0) continue;
    internal::Output& output = *sequence.add_outputs();
    output.set_row(row);
    output.set_sample(true);
  }
  return slots.Apply(plan).status();
}

TEST(Slots, ChecksTheTrail) {
  const TrailShape states = {.is_recurrent = true, .pages = 2};
  for (const TrailShape trail : {states, TrailShape{.window = 5, .pages = 2}}) {
    EXPECT_OK(StartWithTrail(trail, "new_trail_pages: 1"));
    EXPECT_ERROR(StartWithTrail(trail, ""), "20 tokens cannot have a trail of 0 pages");
    EXPECT_ERROR(StartWithTrail(trail, "new_trail_pages: 2"), "page 2 is not one of 2");
    EXPECT_ERROR(StartWithTrail(trail, "new_trail_pages: 1 copied_trail_page: -1"), "page -1");
  }
  EXPECT_ERROR(StartWithTrail(states, "new_trail_pages: 1 drafted: 19"), "a draft of 19");
}

TEST(Slots, ContinuesASequence) {
  EXPECT_EQ(testing::Must(
                FirstPositionOf("epoch: 7 step: 2 sequences { position: 2 sampled_in_step: 1 }")),
            2);
}

TEST(Slots, RejectsAStaleEpochAndAMissedStep) {
  EXPECT_ERROR(FirstPositionOf("epoch: 6 step: 2"), "a plan of epoch 6 came in epoch 7");
  EXPECT_ERROR(FirstPositionOf("epoch: 7 step: 3"), "step 2 was due");
  EXPECT_ERROR(FirstPositionOf("epoch: 7 step: 2"), "has 0 tokens");
}

TEST(Slots, RejectsWhateverIsOutOfRange) {
  const auto tokens = [](int count) {
    std::string text = "position: 2";
    for (int i = 0; i < count; ++i) text += " tokens: 1";
    return text;
  };
  const auto setup = [](const std::string& fields) {
    return "setup { sampling { top_p: 1 repeat_penalty: 1 } " + fields + " }";
  };
  const std::pair<std::string, std::string> cases[] = {
      {"slot: 2", "slot 2 is repeated or not one of 2"},
      {tokens(1) + "} sequences { position: 3 tokens: 1", "slot 0 is repeated"},
      {"slot: 1 tokens: 1", "never set up"},
      {"slot: 1 setup {}", "top_p is 0"},
      {setup("cached: 1"), "not whole pages"},
      {setup("cached: 64 copied_page: 1"), "not whole pages"},
      {setup("cached: 1 copied_page: 4"), "page 4 is not one of 4"},
      {setup("cached_tokens: 1"), "lists 1 of its 0 cached tokens"},
      {setup("logprobs: 129"), "cannot list 129 tokens"},
      {tokens(1) + " outputs { sample: true allowed: 'abc' }", "a mask of 3 bytes"},
      {"position: 3 tokens: 1", "position 3 does not follow"},
      {"position: 1 tokens: 1", "position 1 does not follow"},
      {tokens(2) + " drafted: 2", "a draft of 2 needs one token before it"},
      {tokens(2) + " drafted: 1 outputs { row: 1 sample: true }", "every row sampled"},
      {tokens(2) + " drafted: 1 outputs { token: 1 } outputs { row: 1 sample: true }",
       "row 0 of 2"},
      {"position: 2", "either tokens or the step"},
      {"position: 2 sampled_in_step: 2", "step 2 is not the last that sampled"},
      {"position: 2 tokens: 10", "token 10 is not in the vocabulary"},
      {tokens(1) + " new_pages: 4", "page 4 is not one of 4"},
      {tokens(1) + " new_pages: [0, 1, 2, 0, 1, 2, 0, 1]", "names 9 pages, of 8"},
      {tokens(63), "65 tokens do not fit its 1 pages"},
      {tokens(101) + " new_pages: 0", "has 101 tokens"},
      {tokens(2) + " outputs { row: 2 token: 1 }", "row 2 of 2"},
      {tokens(2) + " outputs { row: 0 sample: true }", "row 0 of 2"},
      {tokens(1) + " outputs { token: -1 }", "token -1"},
  };
  for (const auto& [sequence, message] : cases) {
    EXPECT_ERROR(FirstPositionOf("epoch: 7 step: 2 sequences {" + sequence + "}"), message);
  }
}

}  // namespace weft::slots_test
