#include "worker/draft/draft_model.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/status.h"
#include "base/units.h"
#include "proto/sampling.h"

namespace weft {

absl::StatusOr<std::unique_ptr<DraftModel>> DraftModel::Load(std::unique_ptr<gguf::ModelFile> file,
                                                             const DeviceOptions& device, int slots,
                                                             int64_t context) {
  std::unique_ptr<DraftModel> model(new DraftModel(std::move(file)));
  WEFT_ASSIGN_OR_RETURN(model->spec_, ReadModelSpec(*model->file_, {.context = context}));
  const ModelSpec& spec = model->spec_;
  WEFT_ASSIGN_OR_RETURN(model->device_, OpenDevice(device));
  WEFT_RETURN_IF_ERROR(model->device_->Prepare(spec));
  WEFT_ASSIGN_OR_RETURN(model->backend_, model->device_->MakeBackend(/*mul_mat_q=*/true));

  int32_t pages = 0;
  model->contexts_.resize(slots);
  for (Context& slot : model->contexts_) {
    slot.pages.resize(DivideRoundingUp(std::min(spec.max_context, context), kPageTokens));
    for (int32_t& page : slot.pages) page = pages++;
    slot.spare_page = pages++;
  }
  // Windows keep all their pages, so that a slot can go back to any token. A recurrent slot has a
  // state after its known tokens, and a copy to draft with.
  TrailShape& trail = model->trail_;
  if (spec.window() > 0) trail = {.window = spec.window(), .pages = pages};
  if (spec.delta_net() != nullptr) trail = {.is_recurrent = true, .pages = 2 * slots};
  const ShardOptions options = {.layers = {0, spec.layer_count()},
                                .limits = {.step_tokens = kStepTokens,
                                           .steps_in_flight = 1,
                                           .slots = slots,
                                           .pages = pages,
                                           .trail = trail},
                                .processor = model->device_->facts().processor};
  WeightLoader loader(model->tensors_, *model->backend_);
  WEFT_ASSIGN_OR_RETURN(model->stage_, Stage::Load({loader}, spec, options));
  return model;
}

bool DraftModel::CanContinue(const internal::SlotSetup& setup, std::span<const Token> tokens,
                             int count) const {
  return std::ssize(tokens) + count <= std::ssize(contexts_[0].pages) * kPageTokens &&
         std::ranges::max(tokens) < spec_.vocabulary &&
         CheckLogitBias(setup.sampling(), spec_.vocabulary).ok();
}

// The last one is computed in any case, for its logits.
int64_t DraftModel::Kept(int slot, std::span<const Token> tokens) const {
  const std::span<const Token> reusable = tokens.first(tokens.size() - 1);
  const std::vector<Token>& held = contexts_[slot].tokens;
  const int64_t common = std::ranges::mismatch(reusable, held).in1 - reusable.begin();
  return trail_.is_recurrent && common < std::ssize(held) ? 0 : common;
}

absl::StatusOr<DraftModel::Continuation> DraftModel::Continue(int slot, internal::SlotSetup setup,
                                                              std::span<const Token> tokens,
                                                              int count) {
  const int64_t kept = Kept(slot, tokens);
  internal::SequenceStep step = Rewind(slot, std::move(setup), kept);

  Token next = 0;
  for (int64_t first = kept; first < std::ssize(tokens); first += kStepTokens) {
    const int64_t rows = std::min<int64_t>(kStepTokens, std::ssize(tokens) - first);
    WEFT_ASSIGN_OR_RETURN(next, Step(step, tokens.subspan(first, rows)));
  }
  Continuation continuation = {{next}};
  if (trail_.is_recurrent) {
    step.set_copied_trail_page(2 * slot);
    step.add_new_trail_pages(2 * slot + 1);
  }
  const Time start = Clock::now();
  for (int i = 1; i < count; ++i) {
    WEFT_ASSIGN_OR_RETURN(next, Step(step, {&next, 1}));
    continuation.tokens.push_back(next);
    continuation.seconds_per_token = ToSeconds(Clock::now() - start) / i;
  }
  if (trail_.is_recurrent) contexts_[slot].tokens.resize(tokens.size());
  return continuation;
}

// A slot can start inside a page only with a copy of it.
internal::SequenceStep DraftModel::Rewind(int slot, internal::SlotSetup setup, int64_t kept) {
  Context& context = contexts_[slot];
  context.tokens.resize(kept);
  setup.clear_logprobs();
  setup.set_cached(kept);
  if (kept % kPageTokens != 0) {
    std::swap(context.pages[kept / kPageTokens], context.spare_page);
    setup.set_copied_page(context.spare_page);
  }
  if (HasPenalties(setup.sampling())) {
    setup.mutable_cached_tokens()->Assign(context.tokens.begin(), context.tokens.end());
  }
  internal::SequenceStep step;
  step.set_slot(slot);
  *step.mutable_setup() = std::move(setup);
  step.mutable_new_pages()->Assign(context.pages.begin(), context.pages.end());
  if (trail_.is_recurrent) step.add_new_trail_pages(2 * slot);
  if (trail_.window > 0) {
    *step.mutable_new_trail_pages() = step.new_pages();
    if (step.setup().has_copied_page()) step.set_copied_trail_page(step.setup().copied_page());
  }
  return step;
}

absl::StatusOr<Token> DraftModel::Step(internal::SequenceStep& step,
                                       std::span<const Token> tokens) {
  std::vector<Token>& known = contexts_[step.slot()].tokens;
  internal::StepPlan plan;
  plan.set_step(++steps_);
  internal::SequenceStep& sequence = *plan.add_sequences();
  sequence.Swap(&step);
  step.set_slot(sequence.slot());
  sequence.set_position(known.size());
  sequence.mutable_tokens()->Assign(tokens.begin(), tokens.end());
  internal::Output& output = *sequence.add_outputs();
  output.set_row(tokens.size() - 1);
  output.set_sample(true);
  known.insert(known.end(), tokens.begin(), tokens.end());

  WEFT_RETURN_IF_ERROR(stage_->Begin(std::move(plan)));
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const Stage::Yield yield, stage_->Resume(steps_));
    if (const auto* done = std::get_if<Stage::Done>(&yield)) {
      return done->result->outputs(0).token().id();
    }
  }
}

}  // namespace weft
