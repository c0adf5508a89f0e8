#include "worker/stage/slots.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/units.h"
#include "proto/sampling.h"

namespace weft {
namespace {

absl::Status CheckPage(int32_t page, int pages) {
  if (page >= 0 && page < pages) return absl::OkStatus();
  return InvalidArgument("page {} is not one of {}", page, pages);
}

}  // namespace

bool Samples(const internal::SequenceStep& sequence) {
  return sequence.drafted() == 0 && !sequence.outputs().empty() &&
         sequence.outputs().rbegin()->sample();
}

absl::StatusOr<std::vector<SequenceRows>> Slots::Apply(const internal::StepPlan& plan) {
  if (plan.epoch() != epoch_) {
    return FailedPrecondition("a plan of epoch {} came in epoch {}", plan.epoch(), epoch_);
  }
  if (plan.step() != ++step_) {
    return FailedPrecondition("step {} came when step {} was due", plan.step(), step_);
  }
  std::vector<SequenceRows> batch;
  std::vector<bool> seen(slots_.size());
  int64_t rows = 0;
  int64_t pages = 0;
  for (const internal::SequenceStep& sequence : plan.sequences()) {
    if (sequence.slot() >= slots_.size() || seen[sequence.slot()]) {
      return InvalidArgument("step {}: slot {} is repeated or not one of {}", step_,
                             sequence.slot(), slots_.size());
    }
    seen[sequence.slot()] = true;
    const absl::StatusOr<SequenceRows> applied = Apply(sequence, rows);
    if (!applied.ok()) {
      return Annotate(applied.status(), fmt::format("step {}, slot {}", step_, sequence.slot()));
    }
    batch.push_back(*applied);
    rows += applied->rows;
    pages += std::ssize(applied->pages);
  }
  if (pages > MostTableEntries(limits_)) {
    return InvalidArgument("step {} names {} pages, of {}", step_, pages,
                           MostTableEntries(limits_));
  }
  if (rows == 0 || rows > limits_.step_tokens) {
    return InvalidArgument("step {} has {} tokens, not 1 to {}", step_, rows, limits_.step_tokens);
  }
  return batch;
}

absl::StatusOr<SequenceRows> Slots::Apply(const internal::SequenceStep& sequence,
                                          int64_t first_row) {
  std::optional<Slot>& slot = slots_[sequence.slot()];
  if (sequence.has_setup()) {
    WEFT_ASSIGN_OR_RETURN(slot, SetUp(sequence.setup()));
  }
  if (!slot) return FailedPrecondition("it was never set up");
  if (sequence.position() > slot->length || sequence.position() < slot->length - slot->drafted) {
    return InvalidArgument("position {} does not follow its {} tokens", sequence.position(),
                           slot->length);
  }
  WEFT_RETURN_IF_ERROR(CheckTokens(sequence, *slot));
  const int64_t rows = sequence.sampled_in_step() != 0 ? 1 : sequence.tokens_size();
  WEFT_RETURN_IF_ERROR(CheckOutputs(sequence, rows));

  for (const int32_t page : sequence.new_pages()) {
    WEFT_RETURN_IF_ERROR(CheckPage(page, limits_.pages));
    slot->pages.push_back(page);
  }
  slot->accepted = sequence.position() - (slot->length - slot->drafted);
  slot->length = sequence.position() + rows;
  slot->drafted = sequence.drafted();
  if (slot->length > std::ssize(slot->pages) * kPageTokens) {
    return InvalidArgument("{} tokens do not fit its {} pages", slot->length, slot->pages.size());
  }
  WEFT_RETURN_IF_ERROR(ApplyTrail(sequence, *slot));
  if (Samples(sequence)) slot->sampled_in_step = step_;
  const internal::SlotSetup& setup = sequence.setup();
  return SequenceRows{first_row, rows, sequence.position(), slot->pages,
                      setup.has_copied_page() ? setup.copied_page() : kNoPage};
}

absl::StatusOr<Slot> Slots::SetUp(const internal::SlotSetup& setup) const {
  WEFT_RETURN_IF_ERROR(CheckSampling(setup.sampling()));
  WEFT_RETURN_IF_ERROR(CheckLogitBias(setup.sampling(), vocabulary_));
  WEFT_RETURN_IF_ERROR(CheckPage(setup.copied_page(), limits_.pages));
  if (setup.logprobs() > kMostListedTokens) {
    return InvalidArgument("it cannot list {} tokens", setup.logprobs());
  }
  if (setup.has_copied_page() == (setup.cached() % kPageTokens == 0)) {
    return InvalidArgument("its {} cached tokens need a copy exactly if they are not whole pages",
                           setup.cached());
  }
  if (!std::cmp_equal(setup.cached_tokens_size(),
                      HasPenalties(setup.sampling()) ? setup.cached() : 0)) {
    return InvalidArgument("it lists {} of its {} cached tokens", setup.cached_tokens_size(),
                           setup.cached());
  }
  Slot slot = {setup, Sampler(setup.sampling(), setup.prompt_tokens(), setup.choice())};
  slot.length = setup.cached();
  slot.sampler.Skip(slot.length - setup.cached_tokens_size());
  for (const Token token : setup.cached_tokens()) {
    WEFT_RETURN_IF_ERROR(CheckToken(token));
    slot.sampler.Observe(token);
  }
  return slot;
}

absl::Status Slots::ApplyTrail(const internal::SequenceStep& sequence, Slot& slot) const {
  const TrailShape& shape = limits_.trail;
  if (shape.pages == 0) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(CheckPage(sequence.copied_trail_page(), shape.pages));
  if (sequence.has_setup() && !shape.is_recurrent) {
    slot.trail.resize(std::min<size_t>(sequence.setup().first_trail_page(), slot.pages.size()));
  }
  for (const int32_t page : sequence.new_trail_pages()) {
    WEFT_RETURN_IF_ERROR(CheckPage(page, shape.pages));
    if (shape.is_recurrent) slot.trail.clear();
    slot.trail.push_back(page);
  }
  const int64_t needed = shape.is_recurrent ? 1 : DivideRoundingUp(slot.length, kPageTokens);
  if (std::ssize(slot.trail) < needed || slot.trail.size() > slot.pages.size()) {
    return InvalidArgument("its {} tokens cannot have a trail of {} pages", slot.length,
                           slot.trail.size());
  }
  if (shape.is_recurrent && slot.drafted > kMostTentativeRows) {
    return InvalidArgument("a state has no room for a draft of {}", slot.drafted);
  }
  return absl::OkStatus();
}

std::vector<SequenceRows> Slots::TrailOf(const internal::StepPlan& applied, Batch rows) const {
  std::vector<SequenceRows> trail;
  if (limits_.trail.pages == 0) return trail;
  for (const internal::SequenceStep& sequence : applied.sequences()) {
    const Slot& slot = *slots_[sequence.slot()];
    SequenceRows& added = trail.emplace_back(rows[trail.size()]);
    added.pages = slot.trail;
    added.copied_page = sequence.has_copied_trail_page() ? sequence.copied_trail_page() : kNoPage;
    added.tentative = static_cast<int>(slot.drafted);
    added.accepted = static_cast<int>(slot.accepted);
  }
  return trail;
}

absl::Status Slots::CheckToken(Token token) const {
  if (token >= 0 && token < vocabulary_) return absl::OkStatus();
  return InvalidArgument("token {} is not in the vocabulary of {}", token, vocabulary_);
}

absl::Status Slots::CheckTokens(const internal::SequenceStep& sequence, const Slot& slot) const {
  if (sequence.tokens().empty() == (sequence.sampled_in_step() == 0)) {
    return InvalidArgument("it needs either tokens or the step that sampled one");
  }
  if (sequence.tokens().empty() && sequence.sampled_in_step() != slot.sampled_in_step) {
    return InvalidArgument("step {} is not the last that sampled for it",
                           sequence.sampled_in_step());
  }
  for (const Token token : sequence.tokens()) WEFT_RETURN_IF_ERROR(CheckToken(token));
  return absl::OkStatus();
}

absl::Status Slots::CheckOutputs(const internal::SequenceStep& sequence, int64_t rows) const {
  const int64_t drafted = sequence.drafted();
  if (drafted > 0 && (drafted + 1 != rows || sequence.outputs_size() != rows)) {
    return InvalidArgument("a draft of {} needs one token before it, and every row sampled",
                           drafted);
  }
  int64_t previous = -1;
  for (const internal::Output& output : sequence.outputs()) {
    const int64_t row = output.row();
    if (row <= previous || row >= rows ||
        (output.sample() ? row < rows - 1 - drafted : drafted > 0 || !output.has_token())) {
      return InvalidArgument("its output for row {} of {} is misplaced or incomplete", row, rows);
    }
    WEFT_RETURN_IF_ERROR(CheckToken(output.token()));
    if (!output.allowed().empty() &&
        std::ssize(output.allowed()) != DivideRoundingUp(vocabulary_, 8)) {
      return InvalidArgument("a mask of {} bytes is not for {} tokens", output.allowed().size(),
                             vocabulary_);
    }
    previous = row;
  }
  return absl::OkStatus();
}

}  // namespace weft
