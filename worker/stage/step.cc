#include "worker/stage/step.h"

#include <algorithm>
#include <utility>

namespace weft {

Parcel Feedback::AsParcel() {
  tokens.resize(slots.size());
  return {step, {{"sampled", std::as_writable_bytes(std::span(tokens))}}};
}

Step::Step(internal::StepPlan applied, Batch rows, const Slots& slots,
           const StepActivations& memory, int width)
    : plan(std::move(applied)),
      activations(memory),
      batch(rows.begin(), rows.end()),
      trail(slots.TrailOf(plan, rows)),
      feedback{plan.step()},
      residual(memory.residual.View(rows.back().first_row + rows.back().rows, width)) {
  for (std::vector<SequenceRows>* sequences : {&batch, &trail}) {
    for (SequenceRows& sequence : *sequences) {
      sequence.pages = pages.emplace_back(sequence.pages.begin(), sequence.pages.end());
    }
  }
  for (const internal::SequenceStep& sequence : plan.sequences()) {
    sampled_in_step = std::max(sampled_in_step, sequence.sampled_in_step());
    if (Samples(sequence)) feedback.slots.push_back(sequence.slot());
  }
}

std::vector<int32_t> Step::OutputRows() const {
  std::vector<int32_t> rows;
  for (int i = 0; i < plan.sequences_size(); ++i) {
    for (const internal::Output& output : plan.sequences(i).outputs()) {
      rows.push_back(static_cast<int32_t>(batch[i].first_row + output.row()));
    }
  }
  return rows;
}

}  // namespace weft
