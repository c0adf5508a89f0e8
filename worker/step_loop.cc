#include "worker/step_loop.h"

#include <utility>
#include <variant>

#include "base/status.h"

namespace weft {

absl::Status StepLoop::Begin(internal::StepPlan plan) {
  steps_.push_back({plan.step()});
  return stage_.Begin(std::move(plan));
}

absl::Status StepLoop::Turn() {
  if (steps_.front().input) return ReceiveInput(steps_.front());
  for (OpenStep& step : steps_) {
    if (step.input) {
      WEFT_ASSIGN_OR_RETURN(const auto arrived, ring_.from->Peek({}, Duration::zero()));
      if (arrived) return ReceiveInput(step);
      break;  // Inputs come in order, so no later step has its own.
    }
    const bool waits = step.awaits_experts && experts_.IsPending(step.number);
    if (!waits && !stage_.IsHeldUp(step.number)) return Resume(step);
  }
  // The oldest step has its input and is held up by no other, so this is what it lacks.
  return experts_.CollectOldest();
}

absl::Status StepLoop::Resume(OpenStep& step) {
  absl::StatusOr<Stage::Yield> yield = [&] {
    const auto busy = progress_.Work();
    return stage_.Resume(step.number);
  }();
  WEFT_RETURN_IF_ERROR(yield.status());
  step.awaits_experts = std::holds_alternative<Stage::AwaitExperts>(*yield);
  if (auto* receive = std::get_if<Stage::Receive>(&*yield)) step.input = std::move(receive->parcel);
  if (auto* delegate = std::get_if<Stage::Delegate>(&*yield)) {
    return experts_.Submit(delegate->work);
  }
  if (auto* done = std::get_if<Stage::Done>(&*yield)) return Finish(std::move(*done));
  return absl::OkStatus();
}

absl::Status StepLoop::ReceiveInput(OpenStep& step) {
  const Traced traced("wait and receive", step.number);
  return ring_.from->Receive(*std::exchange(step.input, std::nullopt), timeout_);
}

absl::Status StepLoop::Finish(Stage::Done done) {
  if (done.onward) {
    // This is where a gRPC link waits for a GPU to compute the step.
    const auto busy = progress_.Work();
    WEFT_RETURN_IF_ERROR(progress_.Send(*ring_.to, *done.onward));
  }
  steps_.pop_front();
  progress_.pages_read = stage_.pages_read();
  ++progress_.steps;
  if (done.result) report_(*std::move(done.result));
  return absl::OkStatus();
}

}  // namespace weft
