#include "coordinator/schedule/sequence.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/units.h"
#include "proto/sampling.h"

namespace weft {

Sequence::Sequence(std::shared_ptr<const Request> request, int choice, int64_t max_tokens)
    : request_(std::move(request)),
      choice_(choice),
      max_tokens_(max_tokens),
      tokens_(request_->prompt),
      next_to_score_(choice == 0 ? request_->score_from.value_or(known()) : known()),
      mask_(request_->first_mask) {}

int64_t Sequence::Gap() const {
  if (awaits_order_ || speculation_.waits()) return 0;
  // Running one token ahead of what is known hides the coordinator's latency. More would only
  // waste steps past the end of the reply, and delay other requests.
  const bool runs_ahead =
      unknown_ > 0 && guidance() == Guidance::kNone && !speculation_.holds_back();
  return std::min(known() + (runs_ahead ? 1 : 0), tokens_to_compute()) - computed();
}

int64_t Sequence::TokensBeforeOutputs() const {
  const int64_t first_predicted = next_to_score_ < prompt_tokens() ? next_to_score_ : known();
  return std::max<int64_t>(first_predicted - 1 - computed(), 0);
}

void Sequence::Allow(TokenMask mask) {
  WEFT_CHECK(std::exchange(awaits_order_, false));
  mask_ = std::move(mask);
}

void Sequence::Extend(Token token) {
  WEFT_CHECK(std::exchange(awaits_order_, false));
  tokens_.push_back(token);
}

Sequence Sequence::Sprout(Token token) const {
  Sequence child = *this;
  child.cache_ = {};
  child.displaced_ = false;
  child.Extend(token);
  return child;
}

// A guided one would need an order for each drafted token.
std::optional<DraftQuestion> Sequence::Speculate(DraftTerms terms) {
  if (guidance() != Guidance::kNone || wants_logits()) return std::nullopt;
  terms.most_tokens =
      static_cast<int>(std::min<int64_t>(terms.most_tokens, tokens_to_compute() - known()));
  speculation_.Consider(tokens_, /*is_settled=*/unknown_ == 0, terms);
  if (speculation_.asked() == 0) return std::nullopt;
  return DraftQuestion{.setup = Settings(), .tokens = tokens_, .count = speculation_.asked()};
}

int64_t Sequence::PagesLacking() const {
  return DivideRoundingUp(std::max(known(), computed() + 1), kPageTokens) - std::ssize(pages());
}

int64_t Sequence::TrailHorizon(const StepLimits& limits) const {
  return std::min(std::max(known(), computed() + 1),
                  std::max<int64_t>(computed(), limits.trail.window) + limits.step_tokens);
}

int64_t Sequence::InCommonWith(const Sequence& sibling) const {
  const auto difference =
      std::mismatch(tokens_.begin() + prompt_tokens(), tokens_.end(),
                    sibling.tokens_.begin() + prompt_tokens(), sibling.tokens_.end());
  return std::min<int64_t>(difference.first - tokens_.begin(), TokensBeforeOutputs());
}

void Sequence::SharePrefix(Pools& pools) {
  if (!request_->shares_prefix) return;
  PagePool::Match match = pools.full.Share(std::span(tokens_).first(TokensBeforeOutputs()));
  std::vector<PagePool::Prefix> prefixes;
  for (const int32_t page : match.pages) prefixes.push_back(pools.full.PrefixOf(page));
  const int64_t usable = cache_.trail.Resume(prefixes, (prompt_tokens() - 1) / kPageTokens, pools);
  pools.full.Release(std::span(match.pages).subspan(usable), /*last_step=*/0);
  match.pages.resize(usable);
  cache_.computed = usable * kPageTokens;
  cache_.pages = std::move(match.pages);
  if (usable > 0) cache_.published = prefixes[usable - 1];
  if (last_step_ == 0 && !displaced_) cached_tokens_ = computed();
}

void Sequence::Fork(const Sequence& sibling, int64_t count, Pools& pools) {
  Evict(pools);
  const Cache& theirs = sibling.cache_;
  const int64_t whole = count / kPageTokens;
  cache_ = {.computed = count, .pages = {theirs.pages.begin(), theirs.pages.begin() + whole}};
  pools.full.Hold(pages());
  cache_.trail = theirs.trail.Fork(count, theirs.computed, pools);
  if (theirs.published.pages <= whole) cache_.published = theirs.published;
  if (count % kPageTokens == 0) return;
  const bool is_blank = theirs.page_to_copy && whole == theirs.computed / kPageTokens;
  cache_.page_to_copy = is_blank ? *theirs.page_to_copy : theirs.pages[whole];
  pools.full.Hold({&*cache_.page_to_copy, 1});
}

void Sequence::Evict(Pools& pools) {
  pools.full.Release(pages(), last_step_);
  cache_.trail.Release(last_step_, pools);
  ReleasePageToCopy(pools);
  displaced_ |= slot().has_value();
  cache_ = {};
}

void Sequence::Forget() {
  displaced_ |= slot().has_value();
  cache_ = {};
  unknown_ = 0;
  speculation_.Abandon();
  last_step_ = 0;
  next_to_score_ = next_to_report_;
}

void Sequence::ReleasePageToCopy(Pools& pools) {
  if (const auto page = std::exchange(cache_.page_to_copy, std::nullopt)) {
    pools.full.Release({&*page, 1}, last_step_);
  }
}

internal::SlotSetup Sequence::Settings() const {
  internal::SlotSetup setup = request_->setup;
  setup.set_prompt_tokens(prompt_tokens());
  setup.set_choice(choice_);
  return setup;
}

void Sequence::WriteSetup(internal::SlotSetup& setup) const {
  setup = Settings();
  setup.set_cached(computed());
  if (cache_.page_to_copy) setup.set_copied_page(*cache_.page_to_copy);
  if (HasPenalties(setup.sampling())) {
    setup.mutable_cached_tokens()->Add(tokens_.begin(), tokens_.begin() + computed());
  }
}

Sequence::Expectation Sequence::Plan(uint64_t step, int64_t count, int64_t budget, Pools& pools,
                                     internal::SequenceStep& plan) {
  const int64_t first = computed();
  const int64_t end = first + count;
  plan.set_slot(*slot());
  plan.set_position(first);
  if (cache_.pages_sent == 0) WriteSetup(*plan.mutable_setup());
  plan.mutable_new_pages()->Add(cache_.pages.begin() + cache_.pages_sent, cache_.pages.end());
  if (first == known()) {
    plan.set_sampled_in_step(last_step_);
  } else {
    plan.mutable_tokens()->Add(tokens_.begin() + first, tokens_.begin() + end);
  }

  // The row at one position predicts the token at the next.
  Expectation expected = {.computed = end};
  for (; next_to_score_ < std::min(end + 1, prompt_tokens()); ++next_to_score_, ++expected.scores) {
    internal::Output& output = *plan.add_outputs();
    output.set_row(next_to_score_ - 1 - first);
    output.set_token(tokens_[next_to_score_]);
  }
  expected.ends = end >= known() && max_tokens_ == 0;
  expected.sample = end >= known() && max_tokens_ > 0;
  if (expected.sample) {
    AskForSample(end, plan);
    ++unknown_;
  }
  const bool may_draft = count == 1 && end == known();
  for (const Token token : speculation_.Take(
           may_draft ? std::min({budget - 1, RoomForDraft(), cache_.trail.RoomForDraft(end, pools)})
                     : 0)) {
    plan.add_tokens(token);
    plan.set_drafted(++expected.drafted);
    AskForSample(end + expected.drafted, plan);
  }

  cache_.trail.Plan(step, end, cache_.published.pages, pools, plan);
  cache_.computed = end;
  cache_.pages_sent = cache_.pages.size();
  last_step_ = step;
  ReleasePageToCopy(pools);
  return expected;
}

// Of the token at `position`.
void Sequence::AskForSample(int64_t position, internal::SequenceStep& plan) const {
  internal::Output& output = *plan.add_outputs();
  output.set_row(position - 1 - plan.position());
  output.set_sample(true);
  if (mask_) output.set_allowed(*mask_);
  const size_t index = position - prompt_tokens();
  if (index < request_->forced.size()) output.set_token(request_->forced[index]);
}

std::vector<Update> Sequence::Complete(const Expectation& expected,
                                       std::span<internal::OutputResult> outputs, Pools& pools) {
  const auto fault = [] {
    return Update{.error =
                      Internal("the model's logits are not finite; its weights may be damaged")};
  };
  const auto certain = outputs.first(outputs.size() - expected.drafted);
  if (std::ranges::any_of(certain, &internal::OutputResult::not_finite)) return {fault()};
  std::vector<Update> updates;
  if (!outputs.empty() || expected.ends) updates.push_back({.cached_tokens = cached_tokens_});
  for (internal::OutputResult& output : outputs.first(expected.scores)) {
    updates[0].scored.push_back(std::move(*output.mutable_token()));
  }
  next_to_report_ += expected.scores;
  if (expected.ends) updates[0].finish = v1::FINISH_REASON_LENGTH;
  if (expected.sample) {
    --unknown_;
    TakeSample(std::move(*certain.back().mutable_token()), updates[0]);
  }

  int accepted = 0;
  for (internal::OutputResult& output : outputs.last(expected.drafted)) {
    if (updates.back().finished() || tokens_.back() != speculation_.verifying()[accepted]) break;
    ++accepted;
    if (output.not_finite()) {
      updates.push_back(fault());
      return updates;
    }
    updates.push_back({.cached_tokens = cached_tokens_});
    TakeSample(std::move(*output.mutable_token()), updates.back());
  }
  if (expected.drafted > 0) speculation_.Judge(accepted);
  if (!slot()) return updates;
  cache_.computed += accepted;
  if (request_->shares_prefix) Publish(expected.computed + accepted, pools);
  return updates;
}

void Sequence::Publish(int64_t count, Pools& pools) {
  PagePool::Prefix& prefix = cache_.published;
  while (prefix.pages < count / kPageTokens) {
    const auto one_more = std::span(tokens_).first((prefix.pages + 1) * kPageTokens);
    prefix = pools.full.Publish(prefix, one_more, pages());
    cache_.trail.Publish(prefix, last_step_, pools);
  }
}

void Sequence::TakeSample(v1::TokenInfo token, Update& update) {
  update.generated = std::move(token);
  awaits_order_ = guidance() != Guidance::kNone;
  if (known() + 1 == prompt_tokens() + max_tokens_) update.finish = v1::FINISH_REASON_LENGTH;
  if (guidance() == Guidance::kBeams) return;
  tokens_.push_back(update.generated->id());
  if (std::ranges::count(request_->end_tokens, tokens_.back()) > 0) {
    update.finish = v1::FINISH_REASON_STOP;
  }
}

}  // namespace weft
