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
  roster_.StartOver({});
  planned_steps_ = 0;
  computed_tokens_ = drafted_tokens_ = accepted_tokens_ = 0;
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
  roster_.StartOver(options.limits);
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

void Scheduler::Answer(SequenceId id, DraftAnswer answer) {
  --answers_due_;
  if (const std::optional<double> seconds = answer.seconds_per_token) {
    // One slow answer says little, and could be the last that is asked for.
    draft_seconds_ = std::min(*seconds, 1.1 * draft_seconds_.value_or(*seconds));
  }
  const auto is_unknown = [&](Token token) { return token >= options_.vocabulary; };
  answer.tokens.erase(std::ranges::find_if(answer.tokens, is_unknown), answer.tokens.end());
  if (Sequence* sequence = roster_.Find(id)) sequence->speculation().Answer(std::move(answer));
}

std::optional<internal::StepPlan> Scheduler::Plan() {
  roster_.Admit(suspects_.Held());
  if (std::ssize(in_flight_) >= options_.limits.steps_in_flight) return std::nullopt;
  NewStep step = Fill();
  while (step.participants.empty()) {
    // If nothing else can happen, beams that have had their turn hold what the others need.
    const bool stuck = in_flight_.empty() && orders_due_.empty() && answers_due_ == 0;
    if (!stuck || !roster_.PreemptOneThatWaits()) return std::nullopt;
    roster_.Admit(suspects_.Held());
    step = Fill();
  }
  ++planned_steps_;
  in_flight_.push_back(std::move(step.participants));
  return std::move(step.plan);
}

Scheduler::NewStep Scheduler::Fill() {
  NewStep step = {.budget = options_.limits.step_tokens,
                  .logit_rows = MostReturnedLogitRows(options_.vocabulary),
                  .table_entries = MostTableEntries(options_.limits)};
  step.plan.set_epoch(options_.epoch);
  step.plan.set_step(planned_steps_ + 1);
  AddDecodes(step, /*may_stall=*/false);
  AddPrefills(step);
  if (step.participants.empty() && std::ssize(in_flight_) < Groups()) {
    AddDecodes(step, /*may_stall=*/true);
  }
  return step;
}

// Decoding sequences take turns in as many groups as can be computed at once, which keeps every
// worker busy. A step that uses a token which is still on its way through the pipeline stalls the
// first stage, so such a step is planned only when a worker would be idle anyway. A request's beams
// wait for each other anyway, so they stay in one group.
void Scheduler::AddDecodes(NewStep& step, bool may_stall) {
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
        sequence.awaits_sample() && sequence.last_step() + groups > step.plan.step();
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
    const bool is_full = std::ssize(step.participants) >= group_size &&
                         (sequence.guidance() != Guidance::kBeams ||
                          step.participants.back().id.request != id.request);
    if (is_full || step.budget == 0) return;
    if (!roster_.Grow(id)) continue;
    roster_.GrowForDraft(sequence);
    Append(step, id, sequence);
  }
}

void Scheduler::AddPrefills(NewStep& step) {
  for (auto& [id, sequence] : roster_.running()) {
    if (step.budget > 0 && !sequence.decoding() && roster_.Grow(id)) Append(step, id, sequence);
  }
}

void Scheduler::Append(NewStep& step, SequenceId id, Sequence& sequence) {
  int64_t count = std::min({sequence.Gap(), step.budget, sequence.TrailRoom(roster_.pools())});
  if (sequence.wants_logits()) {
    count = std::min(count, sequence.TokensBeforeOutputs() + step.logit_rows);
  }
  if (count == 0 || std::ssize(sequence.pages()) > step.table_entries) return;
  const Sequence::Expectation expected = sequence.Plan(step.plan.step(), count, step.budget,
                                                       roster_.pools(), *step.plan.add_sequences());
  step.participants.push_back({id, expected});
  if (sequence.wants_logits()) step.logit_rows -= step.participants.back().outputs();
  step.table_entries -= std::ssize(sequence.pages());
  step.budget -= count + expected.drafted;
  computed_tokens_ += count + expected.drafted;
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
  updates.reserve(participants.size());
  std::vector<internal::OutputResult> all(
      std::make_move_iterator(result.mutable_outputs()->begin()),
      std::make_move_iterator(result.mutable_outputs()->end()));
  std::span rest(all);
  const DraftTerms terms = CurrentDraftTerms();
  for (const Participant& participant : participants) {
    const auto [id, expected] = participant;
    const auto outputs = rest.first(participant.outputs());
    rest = rest.subspan(outputs.size());
    Sequence* sequence = roster_.Find(id);
    if (sequence == nullptr) continue;
    std::vector<Update> news = sequence->Complete(expected, outputs, roster_.pools());
    if (news.empty()) continue;
    drafted_tokens_ += expected.drafted;
    accepted_tokens_ += news.size() - 1;
    Proceed(id, *sequence, news.back(), terms);
    for (Update& update : news) {
      update.id = id.request;
      update.sequence = id.index;
      updates.push_back(std::move(update));
    }
  }
  return updates;
}

// While there are prompts to read, they make better use of a step than any draft.
DraftTerms Scheduler::CurrentDraftTerms() {
  const Roster::Sequences& running = roster_.running();
  const DraftOptions& drafts = options_.drafts;
  if (!std::ranges::all_of(running, [](const auto& entry) { return entry.second.decoding(); })) {
    return {};
  }
  const int sequences = std::max<int>(DivideRoundingUp(std::ssize(running), Groups()), 1);
  DraftTerms terms = {
      .most_tokens = std::min(drafts.most_tokens, options_.limits.step_tokens / sequences - 1),
      .sequences = sequences,
      .token_cost = drafts.token_cost,
      .start_cost = drafts.start_cost};
  if (drafts.has_model && running.size() <= DraftSource::kSequences) {
    terms.model_cost = draft_seconds_.value_or(0) / drafts.step_seconds;
  }
  return terms;
}

// What becomes of a sequence after a step's last update for it.
void Scheduler::Proceed(SequenceId id, Sequence& sequence, Update& last, const DraftTerms& terms) {
  suspects_.Clear(id.request);
  if (!last.finished()) last.error.Update(CheckFits(sequence));
  if (!last.error.ok()) {
    Remove(id.request);
  } else if (last.finished()) {
    roster_.Remove(id);
  } else if (sequence.awaits_order()) {
    AwaitOrder(id, sequence.guidance());
  } else if (last.generated) {
    if (std::optional<DraftQuestion> question = sequence.Speculate(terms)) {
      question->sequence = id;
      ++answers_due_;
      questions_.push_back(*std::move(question));
    }
  }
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
  load.set_drafted_tokens(drafted_tokens_);
  load.set_accepted_tokens(accepted_tokens_);
  return load;
}

}  // namespace weft
