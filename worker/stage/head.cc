#include "worker/stage/head.h"

#include <algorithm>

#include "base/status.h"
#include "model/footprint.h"
#include "worker/stage/log_probabilities.h"

namespace weft {

Head::Head(WeightLoader& loader, const HeadSpec& spec)
    : norm_(loader.LoadVector(spec.norm)),
      output_(loader.LoadMatrix(spec.output)),
      device_logits_(loader, kLogitRows, spec.output.rows),
      logits_(spec.output.rows) {}

absl::StatusOr<internal::StepResult> Head::Run(const BlockContext& context, ConstMatrix residual,
                                               const internal::StepPlan& plan, Slots& slots) {
  internal::StepResult result;
  result.set_epoch(plan.epoch());
  result.set_step(plan.step());
  for (const internal::SequenceStep& sequence : plan.sequences()) {
    Slot& slot = slots[sequence.slot()];
    if (sequence.sampled_in_step() != 0) slot.sampler.Observe(slot.sampled);
    for (const Token token : sequence.tokens()) slot.sampler.Observe(token);
    for (const internal::Output& output : sequence.outputs()) {
      WEFT_RETURN_IF_ERROR(FetchLogits(context, residual, result.outputs_size()));
      *result.add_outputs() = Choose(output, slot);
    }
  }
  return result;
}

// Rows are asked for in order. The first of each block computes the whole block.
absl::Status Head::FetchLogits(const BlockContext& context, ConstMatrix residual, int64_t row) {
  const int64_t first = row - row % kLogitRows;
  const int64_t count = std::min<int64_t>(kLogitRows, residual.rows - first);
  const Matrix block = device_logits_.View(count, output_.shape.rows);
  if (row == first) {
    context.backend.MatMul(context.Norm(residual.Rows(first, count), norm_),
                           {{Product{&output_, block}}});
  }
  return context.backend.Download(block.Row(row - first),
                                  std::as_writable_bytes(std::span(logits_)));
}

internal::OutputResult Head::Choose(const internal::Output& output, Slot& slot) {
  internal::OutputResult result;
  if (!AllFinite(logits_)) {
    result.set_not_finite(true);
    return result;
  }
  v1::TokenInfo& token = *result.mutable_token();
  token.set_id(output.token());
  if (output.sample()) {
    penalized_ = logits_;
    // A forced token is sampled for all the same, so that benchmarks pay what decoding costs.
    const Token sampled = slot.sampler.Sample(penalized_, candidates_);
    if (!output.has_token()) token.set_id(sampled);
    slot.sampled = token.id();
  }
  if (!output.sample() || slot.setup.has_logprobs()) {
    WriteLogProbabilities(logits_, static_cast<int>(slot.setup.logprobs()), token);
  }
  if (slot.setup.logits()) token.mutable_logits()->Add(logits_.begin(), logits_.end());
  return result;
}

}  // namespace weft
