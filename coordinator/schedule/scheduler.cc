#include "coordinator/schedule/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/units.h"

namespace weft {
namespace {

// Updates wait in the coordinator's memory for a client that is slow to read them.
absl::Status CheckLogitBytes(const Request& request, int64_t max_tokens, int vocabulary) {
  const int64_t prompt = std::ssize(request.prompt);
  const int64_t rows = request.sequences * max_tokens +
                       std::max<int64_t>(prompt - request.score_from.value_or(prompt), 0);
  const int64_t most_rows = 256 * kMiB / (vocabulary * int64_t{sizeof(float)});
  if (!request.setup.logits() || rows <= most_rows) return absl::OkStatus();
  return InvalidArgument(
      "logits were asked for {} tokens, but a reply holds those of {}: lower max_tokens or raise "
      "score_prompt_from",
      rows, most_rows);
}

}  // namespace

std::vector<Update> Scheduler::Suspend(const absl::Status& failure) {
  std::set<RequestId> involved;
  for (const std::vector<Participant>& step : std::exchange(in_flight_, {})) {
    for (const Participant& participant : step) involved.insert(participant.id.request);
  }
  roster_.StartOver(0, 0);
  planned_steps_ = 0;
  computed_tokens_ = 0;
  std::vector<Update> errors;
  for (const RequestId id : involved) {
    if (failure.ok() || !Has(id) || !suspects_.Strike(id)) continue;
    Remove(id);
    errors.push_back(
        {.id = id,
         .error = Internal("workers failed {} times in a row while they computed this request; "
                           "the last time, {}",
                           Suspects::kMostStrikes, Message(failure))});
  }
  return errors;
}

std::vector<Update> Scheduler::Resume(const SchedulerOptions& options) {
  options_ = options;
  full_context_ = std::max(full_context_, options.context_tokens);
  roster_.StartOver(options.limits.slots, options.limits.pages);
  std::vector<Update> errors;
  for (const auto& [id, sequence] : roster_.queued()) {
    const absl::Status fits = CheckFits(sequence);
    if (fits.ok() || (!errors.empty() && errors.back().id == id.request)) continue;
    errors.push_back({.id = id.request, .error = fits});
  }
  for (const Update& error : errors) Remove(error.id);
  roster_.Admit(suspects_.Held());
  return errors;
}

// Requests are promised the full context, which this epoch's pool may not hold.
absl::Status Scheduler::CheckFits(const Sequence& sequence) const {
  const int64_t pool = int64_t{options_.limits.pages} * kPageTokens;
  if (sequence.TokensToHold() <= pool) return absl::OkStatus();
  return Unavailable("the workers that are left hold a context of only {} tokens", pool);
}

absl::Status Scheduler::Add(RequestId id, Request request) {
  const int64_t context = request.context_tokens.value_or(full_context_);
  const int64_t room = context - std::ssize(request.prompt);
  if (request.prompt.empty()) return InvalidArgument("the prompt is empty");
  if (room < (request.max_tokens == 0 ? 0 : 1)) {
    return WithDetail(
        InvalidArgument("the prompt has {} tokens, but the context holds {}, reply included",
                        request.prompt.size(), context),
        Detail::kReason, "context_length_exceeded");
  }
  // Jobs bound their own requests.
  if (const int64_t queued = IsBatch(id) ? 0 : roster_.QueuedRequests(kFirstBatchId);
      queued >= options_.max_queued) {
    return ResourceExhausted("the queue is full, with {} requests", queued);
  }
  const int64_t max_tokens = std::min(request.max_tokens.value_or(room), room);
  WEFT_RETURN_IF_ERROR(CheckLogitBytes(request, max_tokens, options_.vocabulary));
  const auto shared = std::make_shared<const Request>(std::move(request));
  for (int i = 0; i < shared->sequences; ++i) {
    Sequence sequence(shared, i, max_tokens);
    if (i == 0) WEFT_RETURN_IF_ERROR(CheckFits(sequence));
    roster_.Enqueue({id, i}, std::move(sequence));
  }
  return absl::OkStatus();
}

void Scheduler::Remove(RequestId id) {
  roster_.Remove(id);
  suspects_.Clear(id);
  std::erase_if(orders_due_, [&](SequenceId due) { return due.request == id; });
}

void Scheduler::Obey(RequestId id, const Order& order) {
  if (const auto* end = std::get_if<End>(&order)) {
    orders_due_.erase({id, end->sequence});
    roster_.Remove(SequenceId{id, end->sequence});
    suspects_.Clear(id);
  } else if (const auto* allow = std::get_if<Allow>(&order)) {
    const SequenceId sequence = {id, allow->sequence};
    if (orders_due_.erase(sequence) > 0) roster_.Find(sequence)->Allow(allow->mask);
  } else if (orders_due_.erase({id, 0}) > 0) {
    roster_.Rebranch(id, std::get<Branch>(order).children);
  }
}

std::optional<internal::StepPlan> Scheduler::Plan() {
  roster_.Admit(suspects_.Held());
  if (std::ssize(in_flight_) >= options_.limits.steps_in_flight) return std::nullopt;
  Draft draft = Fill();
  while (draft.participants.empty()) {
    // If nothing else can happen, beams that have had their turn hold what the others need.
    const bool stuck = in_flight_.empty() && orders_due_.empty();
    if (!stuck || !roster_.PreemptOneThatWaits()) return std::nullopt;
    roster_.Admit(suspects_.Held());
    draft = Fill();
  }
  ++planned_steps_;
  in_flight_.push_back(std::move(draft.participants));
  return std::move(draft.plan);
}

Scheduler::Draft Scheduler::Fill() {
  Draft draft = {.budget = options_.limits.step_tokens,
                 .logit_rows = MostReturnedLogitRows(options_.vocabulary),
                 .table_entries = MostTableEntries(options_.limits)};
  draft.plan.set_epoch(options_.epoch);
  draft.plan.set_step(planned_steps_ + 1);
  AddDecodes(draft, /*may_stall=*/false);
  AddPrefills(draft);
  if (draft.participants.empty() && std::ssize(in_flight_) < Groups()) {
    AddDecodes(draft, /*may_stall=*/true);
  }
  return draft;
}

// Decoding sequences take turns in as many groups as can be computed at once, which keeps every
// worker busy. A step that uses a token which is still on its way through the pipeline stalls the
// first stage, so such a step is planned only when a worker would be idle anyway. A request's beams
// wait for each other anyway, so they stay in one group.
void Scheduler::AddDecodes(Draft& draft, bool may_stall) {
  const int groups = Groups();
  std::vector<std::pair<uint64_t, SequenceId>> turns;
  int64_t decoding = 0;
  bool is_prompt_waiting = false;  // An interactive one, which batch work must leave the budget to.
  for (const auto& [id, sequence] : roster_.running()) {
    if (!sequence.decoding()) {
      is_prompt_waiting |= !IsBatch(id.request) && sequence.Gap() > 0;
      continue;
    }
    ++decoding;
    if (is_prompt_waiting && IsBatch(id.request)) continue;
    if (sequence.guidance() != Guidance::kNone && !orders_due_.empty()) continue;
    const bool stalls =
        sequence.awaits_sample() && sequence.last_step() + groups > draft.plan.step();
    if (sequence.Gap() > 0 && (may_stall || !stalls)) turns.emplace_back(sequence.last_step(), id);
  }
  // Groups that started small would stay so, each reading all the weights for a few tokens. So
  // while the workers have enough to do, a small one waits for the next.
  const bool has_prefills = decoding < std::ssize(roster_.running());
  if (std::ssize(turns) < decoding / groups && std::ssize(in_flight_) > groups && !has_prefills) {
    return;
  }
  std::ranges::sort(turns);
  const int64_t group_size = DivideRoundingUp(decoding, groups);
  for (const auto& [last_step, id] : turns) {
    Sequence& sequence = *roster_.Find(id);
    if (!sequence.slot()) continue;  // An earlier turn pre-empted it.
    const bool is_full = std::ssize(draft.participants) >= group_size &&
                         (sequence.guidance() != Guidance::kBeams ||
                          draft.participants.back().id.request != id.request);
    if (is_full || draft.budget == 0) return;
    if (roster_.Grow(id)) Append(draft, id, sequence);
  }
}

void Scheduler::AddPrefills(Draft& draft) {
  for (auto& [id, sequence] : roster_.running()) {
    if (draft.budget > 0 && !sequence.decoding()) Append(draft, id, sequence);
  }
}

void Scheduler::Append(Draft& draft, SequenceId id, Sequence& sequence) {
  int64_t count = std::min(sequence.Gap(), draft.budget);
  if (sequence.wants_logits()) {
    count = std::min(count, sequence.TokensBeforeOutputs() + draft.logit_rows);
  }
  if (count == 0 || std::ssize(sequence.pages()) > draft.table_entries) return;
  draft.participants.push_back(
      {id, sequence.Plan(draft.plan.step(), count, roster_.pages(), *draft.plan.add_sequences())});
  if (sequence.wants_logits()) draft.logit_rows -= draft.participants.back().outputs();
  draft.table_entries -= std::ssize(sequence.pages());
  draft.budget -= count;
  computed_tokens_ += count;
}

absl::StatusOr<std::vector<Update>> Scheduler::Complete(internal::StepResult result) {
  if (in_flight_.empty() || result.step() != completed_steps() + 1) {
    return DataLoss("a result for step {} came after step {}", result.step(), completed_steps());
  }
  int due = 0;
  for (const Participant& participant : in_flight_.front()) due += participant.outputs();
  if (result.outputs_size() != due) {
    return DataLoss("step {} has {} outputs, not {}", result.step(), result.outputs_size(), due);
  }
  const std::vector<Participant> participants = std::move(in_flight_.front());
  in_flight_.pop_front();
  roster_.CompleteStep(result.step());

  std::vector<Update> updates;
  std::vector<internal::OutputResult> all(
      std::make_move_iterator(result.mutable_outputs()->begin()),
      std::make_move_iterator(result.mutable_outputs()->end()));
  std::span rest(all);
  for (const Participant& participant : participants) {
    const auto [id, expected] = participant;
    const auto outputs = rest.first(participant.outputs());
    rest = rest.subspan(outputs.size());
    Sequence* sequence = roster_.Find(id);
    if (sequence == nullptr) continue;
    sequence->Publish(expected.computed, roster_.pages());
    if (outputs.empty() && !expected.ends) continue;
    Update& update = updates.emplace_back(sequence->Complete(expected, outputs));
    update.id = id.request;
    update.sequence = id.index;
    suspects_.Clear(id.request);
    if (!update.finished()) update.error.Update(CheckFits(*sequence));
    if (!update.error.ok()) {
      Remove(id.request);
    } else if (update.finished()) {
      roster_.Remove(id);
    } else if (sequence->awaits_order()) {
      AwaitOrder(id, sequence->guidance());
    }
  }
  return updates;
}

void Scheduler::AwaitOrder(SequenceId id, Guidance guidance) {
  const auto waits = [&](SequenceId sibling) { return roster_.Find(sibling)->awaits_order(); };
  if (guidance == Guidance::kMasks) {
    orders_due_.insert(id);
  } else if (std::ranges::all_of(roster_.Of(id.request), waits)) {
    orders_due_.insert({id.request, 0});
  }
}

v1::Load Scheduler::Load() const {
  v1::Load load = roster_.Load();
  load.set_steps(planned_steps_);
  load.set_computed_tokens(computed_tokens_);
  return load;
}

}  // namespace weft
