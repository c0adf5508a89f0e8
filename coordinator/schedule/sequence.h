#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/schedule/draft_source.h"
#include "coordinator/schedule/page_pool.h"
#include "coordinator/schedule/request.h"
#include "coordinator/schedule/speculation.h"
#include "coordinator/schedule/trail.h"
#include "weft/internal/step.pb.h"

namespace weft {

// The progress of one sample or beam: tokens known against tokens computed. There is no prefill
// phase and no decode phase, only that gap, so a sequence that loses its cache just has a wider
// one.
class Sequence {
 public:
  // What a planned step will report about it.
  struct Expectation {
    int64_t computed = 0;  // After the step, without its draft.
    int scores = 0;
    bool sample = false;
    int drafted = 0;    // Each of them is sampled after, too.
    bool ends = false;  // It generates nothing, and this step computes the last of its prompt.
  };

  Sequence(std::shared_ptr<const Request> request, int choice, int64_t max_tokens);

  // How many tokens a step could compute now.
  int64_t Gap() const;
  // How many of them come before the first that has an output.
  int64_t TokensBeforeOutputs() const;
  bool wants_logits() const { return request_->setup.logits(); }
  // At most one known token is left to compute.
  bool decoding() const { return computed() + 1 >= known(); }
  int64_t computed() const { return cache_.computed; }
  // Its next token is being sampled by a step in flight.
  bool awaits_sample() const { return unknown_ > 0; }
  uint64_t last_step() const { return last_step_; }

  Guidance guidance() const { return request_->guidance; }
  bool awaits_order() const { return awaits_order_; }
  void Allow(TokenMask mask);
  // A beam goes on with this token,
  void Extend(Token token);
  // and so does a new one that has its other tokens, but nothing in the cache yet.
  Sequence Sprout(Token token) const;

  // After a result that did not end it. It may then have a question for the draft model.
  std::optional<DraftQuestion> Speculate(DraftTerms terms);
  Speculation& speculation() { return speculation_; }
  // In its pages, after its known tokens.
  int64_t RoomForDraft() const { return std::ssize(pages()) * kPageTokens - known(); }

  // How many more pages it needs to hold its known tokens and the next one to compute.
  int64_t PagesLacking() const;
  void AddPage(int32_t page) { cache_.pages.push_back(page); }
  std::span<const int32_t> pages() const { return cache_.pages; }
  Trail& trail() { return cache_.trail; }
  // Where its trail should reach: over a whole window and the next step, if it has the tokens.
  int64_t TrailHorizon(const StepLimits& limits) const;
  // How many tokens its trail lets the next step have.
  int64_t TrailRoom(const Pools& pools) const {
    return cache_.trail.Reach(computed(), pools) - computed();
  }

  std::optional<int32_t> slot() const { return cache_.slot; }
  void Place(int32_t slot) { cache_.slot = slot; }
  // Whether it has ever had to give up a slot.
  bool displaced() const { return displaced_; }

  // For one that has nothing in the cache: how many tokens it could take from a sibling's.
  int64_t InCommonWith(const Sequence& sibling) const;
  bool CanBeForkedAt(int64_t count, const Pools& pools) const {
    return cache_.trail.CanFork(count, computed(), pools);
  }
  // Starts it after as many published pages as it has no outputs in.
  void SharePrefix(Pools& pools);
  // Or after `count` tokens that a sibling has computed. They share the pages that those fill, and
  // its first step copies the one that both will write to.
  void Fork(const Sequence& sibling, int64_t count, Pools& pools);
  // Gives back its pages, and forgets its slot and all that was computed.
  void Evict(Pools& pools);
  // The workers have lost all that they had of it, the steps in flight included.
  void Forget();
  // How many tokens the cache must hold for its next step.
  int64_t TokensToHold() const {
    return known() + (awaits_order_ && guidance() == Guidance::kBeams ? 1 : 0);
  }

  // Writes its part of a step: the next `count` tokens, at most Gap(), and as much of its draft as
  // `budget` leaves room for.
  Expectation Plan(uint64_t step, int64_t count, int64_t budget, Pools& pools,
                   internal::SequenceStep& plan);
  // Takes the outputs of the oldest step that it is still in, and publishes the pages it filled.
  std::vector<Update> Complete(const Expectation& expected,
                               std::span<internal::OutputResult> outputs, Pools& pools);

 private:
  // What the workers have of it, counting steps in flight.
  struct Cache {
    std::optional<int32_t> slot;
    int64_t computed = 0;
    std::vector<int32_t> pages;
    size_t pages_sent = 0;
    std::optional<int32_t> page_to_copy;  // It holds this one too, until the copy is planned.
    PagePool::Prefix published;
    Trail trail;
  };

  int64_t known() const { return std::ssize(tokens_); }
  int64_t prompt_tokens() const { return std::ssize(request_->prompt); }
  // The reply's last token is sampled but never computed.
  int64_t tokens_to_compute() const {
    return prompt_tokens() + std::max<int64_t>(max_tokens_ - 1, 0);
  }
  internal::SlotSetup Settings() const;
  void WriteSetup(internal::SlotSetup& setup) const;
  void AskForSample(int64_t position, internal::SequenceStep& plan) const;
  void TakeSample(v1::TokenInfo token, Update& update);
  void Publish(int64_t count, Pools& pools);
  void ReleasePageToCopy(Pools& pools);

  std::shared_ptr<const Request> request_;
  int choice_;
  int64_t max_tokens_;
  std::vector<Token> tokens_;  // The truth: workers hold nothing that cannot be rebuilt from it.
  int64_t next_to_score_;
  int64_t next_to_report_ = next_to_score_;  // Those between are in flight.
  TokenMask mask_;
  bool awaits_order_ = false;
  Speculation speculation_;

  int64_t unknown_ = 0;  // Tokens after `tokens_` that steps in flight are sampling.
  uint64_t last_step_ = 0;
  Cache cache_;
  bool displaced_ = false;
  int64_t cached_tokens_ = 0;  // At its first admission.
};

}  // namespace weft
