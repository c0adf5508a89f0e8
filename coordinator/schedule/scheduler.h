#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/schedule/request.h"
#include "coordinator/schedule/roster.h"
#include "coordinator/schedule/sequence.h"
#include "coordinator/schedule/suspects.h"
#include "model/footprint.h"
#include "weft/internal/step.pb.h"
#include "weft/v1/cluster.pb.h"

namespace weft {

struct DraftOptions {
  int most_tokens = 0;
  bool has_model = false;
  // Predictions: the time of a step of one token, and the parts of that which each token of a draft
  // adds, and which any draft does.
  double step_seconds = 1;
  double token_cost = 0.1;
  double start_cost = 0;
};

struct SchedulerOptions {
  uint64_t epoch = 0;
  StepLimits limits;
  int steps_at_once = 1;       // That the workers can compute.
  int64_t context_tokens = 0;  // The pool holds at least this many.
  int vocabulary = 1;
  int max_queued = 1;
  DraftOptions drafts;
};

// Decides what each step computes. It emits plans and later takes their results, in order. Its
// requests outlast an epoch, as if they had all been pre-empted. No I/O and no threads.
class Scheduler {
 public:
  // It starts suspended, or else resumed.
  Scheduler() = default;
  explicit Scheduler(const SchedulerOptions& options) { Resume(options); }

  // The epoch is over, by a `failure` or else by design. Until it resumes, requests may only be
  // removed, given orders or answered. Both return the errors of those that cannot go on.
  std::vector<Update> Suspend(const absl::Status& failure);
  std::vector<Update> Resume(const SchedulerOptions& options);

  absl::Status Add(RequestId id, Request request);
  // Nothing more is planned or reported for it. The request may have ended already.
  void Remove(RequestId id);
  // An order that is due must come soon: other guided requests wait to share a step with it.
  void Obey(RequestId id, const Order& order);

  // Each must be answered once, since its sequence waits until then.
  std::vector<DraftQuestion> TakeQuestions() { return std::exchange(questions_, {}); }
  void Answer(SequenceId id, DraftAnswer answer);

  // The next step, unless the pipeline is full or there is nothing to do yet.
  std::optional<internal::StepPlan> Plan();
  // Takes the result of the oldest step in flight. It fails if that is not what this is.
  absl::StatusOr<std::vector<Update>> Complete(internal::StepResult result);

  bool Has(RequestId id) const { return !roster_.Of(id).empty(); }
  bool idle() const { return roster_.empty() && in_flight_.empty(); }
  int64_t full_context() const { return full_context_; }
  v1::Load Load() const;

 private:
  struct Participant {
    SequenceId id;
    Sequence::Expectation expected;

    int outputs() const { return expected.scores + (expected.sample ? 1 : 0) + expected.drafted; }
  };

  // A step that is being filled.
  struct NewStep {
    internal::StepPlan plan;
    std::vector<Participant> participants;
    int64_t budget;
    int64_t logit_rows;     // That it may still return.
    int64_t table_entries;  // That its page tables may still have.
  };

  NewStep Fill();
  void AddDecodes(NewStep& step, bool may_stall);
  void AddPrefills(NewStep& step);
  void Append(NewStep& step, SequenceId id, Sequence& sequence);
  DraftTerms CurrentDraftTerms();
  void Proceed(SequenceId id, Sequence& sequence, Update& last, const DraftTerms& terms);
  void AwaitOrder(SequenceId id, Guidance guidance);
  absl::Status CheckFits(const Sequence& sequence) const;
  int Groups() const { return std::min(options_.steps_at_once, options_.limits.steps_in_flight); }
  uint64_t completed_steps() const { return planned_steps_ - in_flight_.size(); }

  SchedulerOptions options_;
  int64_t full_context_ = 0;  // The longest of any epoch.
  Roster roster_;
  Suspects suspects_;
  std::set<SequenceId> orders_due_;  // For beams, their first sequence stands for all.
  std::deque<std::vector<Participant>> in_flight_;
  uint64_t planned_steps_ = 0;
  uint64_t computed_tokens_ = 0;
  uint64_t drafted_tokens_ = 0;
  uint64_t accepted_tokens_ = 0;
  std::vector<DraftQuestion> questions_;
  int answers_due_ = 0;
  std::optional<double> draft_seconds_;  // The model's, for each token.
};

}  // namespace weft
