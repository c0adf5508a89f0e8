#include "worker/stage/head.h"

#include <algorithm>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "base/status.h"
#include "model/footprint.h"

namespace weft {
namespace {

static_assert(kLogitRows <= kMostChoiceRows);

ChoiceRequest ToChoiceRequest(const internal::Output& output, const Slot& slot) {
  ChoiceRequest request;
  // A forced token is drawn for all the same, so that benchmarks pay what decoding costs.
  if (output.sample()) {
    request.draw = slot.sampler.NextDraw();
    request.draw->allowed = {reinterpret_cast<const uint8_t*>(output.allowed().data()),
                             output.allowed().size()};
  }
  if (output.has_token()) request.token = output.token();
  if (!output.sample() || slot.setup.has_logprobs()) {
    request.log_probabilities = static_cast<int>(slot.setup.logprobs());
  }
  return request;
}

void WriteScored(const ScoredToken& scored, v1::TokenInfo& token) {
  token.set_id(scored.token);
  token.set_logprob(scored.log_probability);
}

absl::Status ReportChoice(const ChoiceRequest& request, const ChoiceResult& choice,
                          ConstMatrix logits, Backend& backend, Slot& slot,
                          internal::OutputResult& result) {
  result.set_not_finite(!choice.finite);
  if (!choice.finite) return absl::OkStatus();
  if (request.draw) slot.sampled = choice.chosen.token;

  v1::TokenInfo& token = *result.mutable_token();
  token.set_id(choice.chosen.token);
  if (request.log_probabilities) token.set_logprob(choice.chosen.log_probability);
  for (const ScoredToken& other : choice.likeliest) WriteScored(other, *token.add_top_logprobs());
  if (!slot.setup.logits()) return absl::OkStatus();
  auto& returned = *token.mutable_logits();
  const auto count = static_cast<int>(logits.columns);
  returned.Reserve(count);
  return backend.Download(
      logits.data, std::as_writable_bytes(std::span(returned.AddNAlreadyReserved(count), count)));
}

// Each of the last requests draws as if the draft were right up to its row.
void SupposeDraft(const internal::SequenceStep& sequence, Sampler sampler,
                  std::span<ChoiceRequest> requests, std::deque<std::vector<SeenToken>>& storage) {
  int row = 0;
  for (ChoiceRequest& request : requests.last(sequence.drafted())) {
    sampler.Observe(sequence.tokens(++row));
    TokenDraw draw = sampler.NextDraw();
    draw.allowed = request.draw->allowed;
    draw.seen = storage.emplace_back(draw.seen.begin(), draw.seen.end());
    request.draw = draw;
  }
}

void ObserveAcceptedDrafts(const internal::StepPlan& plan, const internal::StepResult& result,
                           Slots& slots) {
  int first = 0;
  for (const internal::SequenceStep& sequence : plan.sequences()) {
    for (int row = 0; std::cmp_less(row, sequence.drafted()); ++row) {
      const Token sampled = result.outputs(first + row).token().id();
      if (sampled != sequence.tokens(row + 1)) break;
      slots[sequence.slot()].sampler.Observe(sampled);
    }
    first += sequence.outputs_size();
  }
}

}  // namespace

Head::Head(WeightLoader& loader, const HeadSpec& spec)
    : norm_(loader.LoadVector(spec.norm)),
      output_(loader.LoadMatrix(spec.output)),
      soft_cap_(spec.soft_cap),
      scale_(soft_cap_ == 0 ? spec.scale : spec.scale / soft_cap_),
      logits_(loader, kLogitRows, spec.output.rows) {}

absl::StatusOr<internal::StepResult> Head::Run(const BlockContext& context, ConstMatrix residual,
                                               const internal::StepPlan& plan, Slots& slots) {
  std::vector<ChoiceRequest> requests;
  std::vector<Slot*> askers;
  std::deque<std::vector<SeenToken>> seen_in_drafts;
  for (const internal::SequenceStep& sequence : plan.sequences()) {
    Slot& slot = slots[sequence.slot()];
    if (sequence.sampled_in_step() != 0) slot.sampler.Observe(slot.sampled);
    const auto& tokens = sequence.tokens();
    for (int i = 0; std::cmp_less(i + sequence.drafted(), tokens.size()); ++i)
      slot.sampler.Observe(tokens[i]);
    for (const internal::Output& output : sequence.outputs()) {
      requests.push_back(ToChoiceRequest(output, slot));
      askers.push_back(&slot);
    }
    if (sequence.drafted() > 0) SupposeDraft(sequence, slot.sampler, requests, seen_in_drafts);
  }

  internal::StepResult result;
  result.set_epoch(plan.epoch());
  result.set_step(plan.step());
  for (int64_t first = 0; first < residual.rows; first += kLogitRows) {
    const int64_t count = std::min<int64_t>(kLogitRows, residual.rows - first);
    const Matrix block = logits_.View(count, output_.shape.rows);
    context.backend.MatMul(context.Norm(residual.Rows(first, count), norm_),
                           {{Product{.weights = &output_, .output = block, .scale = scale_}}});
    if (soft_cap_ != 0) context.backend.Apply(Elementwise::kTanh, block, soft_cap_, block);
    WEFT_ASSIGN_OR_RETURN(const std::vector<ChoiceResult> choices,
                          context.backend.Choose(block, std::span(requests).subspan(first, count)));
    for (int64_t i = 0; i < count; ++i) {
      WEFT_RETURN_IF_ERROR(ReportChoice(requests[first + i], choices[i], block.Rows(i, 1),
                                        context.backend, *askers[first + i],
                                        *result.add_outputs()));
    }
  }
  ObserveAcceptedDrafts(plan, result, slots);
  return result;
}

}  // namespace weft
