#include "coordinator/schedule/roster.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <optional>
#include <utility>

namespace weft {
namespace {

Roster::Sequences::const_iterator FirstOf(const Roster::Sequences& sequences, RequestId id) {
  return sequences.lower_bound({id, 0});
}

template <typename Predicate>
int64_t CountRequests(const Roster::Sequences& sequences, Predicate counts) {
  int64_t count = 0;
  for (auto entry = sequences.begin(); entry != sequences.end();
       entry = FirstOf(sequences, entry->first.request + 1)) {
    if (counts(entry->first.request)) ++count;
  }
  return count;
}

}  // namespace

void Roster::StartOver(const StepLimits& limits) {
  Roster next;
  next.slots_ = IdPool(limits.slots);
  next.pools_ = Pools(limits);
  next.queued_.merge(queued_);
  next.queued_.merge(running_);
  for (auto& [id, sequence] : next.queued_) sequence.Forget();
  *this = std::move(next);
}

void Roster::Enqueue(SequenceId id, Sequence sequence) {
  if (empty()) peak_pages_ = 0;
  queued_.emplace(id, std::move(sequence));
}

void Roster::Remove(SequenceId id) {
  queued_.erase(id);
  if (auto node = running_.extract(id)) Vacate(node.mapped());
}

void Roster::Remove(RequestId id) {
  for (const SequenceId sequence : Of(id)) Remove(sequence);
}

// A parent's last child takes its place, cache and all. The others will fork from that one.
void Roster::Rebranch(RequestId id, std::span<const Branch::Child> children) {
  Sequences parents;
  for (const SequenceId parent : Of(id)) {
    parents.insert((running_.contains(parent) ? running_ : queued_).extract(parent));
  }
  for (int i = 0; i < std::ssize(children); ++i) {
    const auto [index, token] = children[i];
    if (std::ranges::count(children.subspan(i + 1), index, &Branch::Child::parent) > 0) {
      queued_.emplace(SequenceId{id, i}, parents.at({id, index}).Sprout(token));
      continue;
    }
    auto heir = parents.extract({id, index});
    heir.key().index = i;
    heir.mapped().Extend(token);
    (heir.mapped().slot() ? running_ : queued_).insert(std::move(heir));
  }
  for (auto& [childless, sequence] : parents) Vacate(sequence);
}

// In the order of their ids.
void Roster::Admit(const std::set<RequestId>& held) {
  const auto is_ready = [&](const Sequences::value_type& entry) {
    return !entry.second.awaits_order() && !held.contains(entry.first.request);
  };
  if (FirstOf(running_, kFirstBatchId) != running_.end()) {
    const int64_t wanted =
        std::count_if(queued_.cbegin(), FirstOf(queued_, kFirstBatchId), is_ready);
    while (slots_.available() + slots_.draining() < wanted && PreemptBatchWork()) continue;
  }
  std::optional<RequestId> forking;  // Those behind it wait, but its own may fork sooner.
  for (auto next = queued_.begin(); next != queued_.end();) {
    const auto entry = next++;
    if (forking && entry->first.request != *forking) return;
    if (!is_ready(*entry)) continue;
    if (slots_.available() == 0 && !FreeSlotFor(entry->first.request)) return;
    const Outcome outcome = TryToPlace(entry->first.request, entry->second);
    if (outcome == Outcome::kWaits) return;
    if (outcome == Outcome::kAwaitsSibling) forking = entry->first.request;
    if (outcome == Outcome::kPlaced) running_.insert(queued_.extract(entry));
  }
}

bool Roster::PreemptBatchWork() {
  if (running_.empty() || !IsBatch(running_.rbegin()->first.request)) return false;
  Preempt(std::prev(running_.end()));
  return true;
}

// Beams that outnumber their slots take turns, since none can go on until all have had theirs.
bool Roster::FreeSlotFor(RequestId request) {
  const auto first = running_.lower_bound({request, 0});
  for (auto entry = running_.lower_bound({request + 1, 0}); entry != first;) {
    const Sequence& sibling = (--entry)->second;
    if (sibling.guidance() == Guidance::kBeams && sibling.awaits_order()) {
      Preempt(entry);
      return true;
    }
  }
  return false;
}

// It gets the pages for all its known tokens. Unless it is a new fork, a page is left over for each
// running sequence, or a pre-empted one would come straight back and be pre-empted again.
Roster::Outcome Roster::TryToPlace(RequestId request, Sequence& sequence) {
  if (sequence.last_step() > completed_step_) return Outcome::kWaits;
  const Kin kin = ClosestKin(request, sequence);
  if (kin.sibling != nullptr && kin.sibling->computed() < kin.tokens) {
    kin.sibling->trail().ExpectFork(kin.tokens);
    return Outcome::kAwaitsSibling;
  }
  if (kin.tokens < sequence.TokensBeforeOutputs()) sequence.SharePrefix(pools_);
  const bool forks = kin.sibling != nullptr && kin.tokens >= sequence.computed();
  if (forks) sequence.Fork(*kin.sibling, kin.tokens, pools_);

  const int64_t horizon = sequence.TrailHorizon(pools_.limits);
  const auto lacks = [&](bool counting_draining) {
    const auto room = [&](const PagePool& pool) {
      return pool.available() + (counting_draining ? pool.draining() : 0);
    };
    const int64_t spare = forks && !sequence.displaced() ? 0 : std::ssize(running_);
    const int64_t spare_trail = std::min(spare, GrowingTrails());
    return sequence.PagesLacking() + spare > room(pools_.full) ||
           sequence.trail().PagesLacking(horizon, pools_) + spare_trail > room(pools_.trail);
  };
  while (!IsBatch(request) && lacks(/*counting_draining=*/true) && PreemptBatchWork()) continue;
  if (lacks(/*counting_draining=*/false)) {
    sequence.Evict(pools_);
    return Outcome::kWaits;
  }
  if (!forks) cached_tokens_ += sequence.computed();
  sequence.Place(slots_.Take());
  while (sequence.PagesLacking() > 0) TakePage(sequence);
  while (sequence.trail().PagesLacking(horizon, pools_) > 0) sequence.trail().TakePage(pools_);
  return Outcome::kPlaced;
}

// The windows that are not yet full, and one for all the trails that give back what they take.
int64_t Roster::GrowingTrails() const {
  const TrailShape& shape = pools_.limits.trail;
  if (shape.pages == 0) return 0;
  return 1 + std::ranges::count_if(running_, [&](const auto& entry) {
           return entry.second.computed() < shape.window;
         });
}

// Tokens that a sibling has yet to compute count too, if it has the pages for them.
Roster::Kin Roster::ClosestKin(RequestId request, const Sequence& sequence) {
  Kin closest;
  const auto end = FirstOf(running_, request + 1);
  for (auto entry = running_.lower_bound({request, 0}); entry != end; ++entry) {
    Sequence& sibling = entry->second;
    int64_t tokens = sequence.InCommonWith(sibling);
    if (sibling.decoding()) tokens = std::min(tokens, sibling.computed());
    if (tokens <= sibling.computed() && !sibling.CanBeForkedAt(tokens, pools_)) continue;
    if (closest.sibling == nullptr || tokens > closest.tokens) closest = {&sibling, tokens};
  }
  return closest;
}

bool Roster::Grow(SequenceId id) {
  Sequence& sequence = running_.at(id);
  if (sequence.PagesLacking() > 0) {
    if (!MakeRoom(id, pools_.full)) return false;
    TakePage(sequence);
  }
  const auto lacks_trail = [&] {
    return sequence.trail().PagesLacking(sequence.computed() + 1, pools_) > 0;
  };
  if (lacks_trail() && MakeRoom(id, pools_.trail) && lacks_trail()) {
    sequence.trail().TakePage(pools_);
  }
  ExtendTrail(sequence, sequence.TrailHorizon(pools_.limits));
  return !lacks_trail();
}

// The oldest can always get a page in the end, so a pool cannot deadlock.
bool Roster::MakeRoom(SequenceId id, const PagePool& pool) {
  while (pool.available() + pool.draining() == 0 && running_.rbegin()->first != id) {
    Preempt(std::prev(running_.end()));
  }
  return pool.available() > 0;
}

void Roster::GrowForDraft(Sequence& sequence) {
  const int64_t draft = sequence.speculation().ready();
  if (draft > sequence.RoomForDraft() && pools_.full.available() >= std::ssize(running_)) {
    TakePage(sequence);
  }
  ExtendTrail(sequence, sequence.computed() + 1 + std::min(draft, sequence.RoomForDraft()));
}

// As far as it can without taking the last page of any other.
void Roster::ExtendTrail(Sequence& sequence, int64_t end) {
  while (sequence.trail().PagesLacking(end, pools_) > 0 &&
         pools_.trail.available() >= std::min(std::ssize(running_), GrowingTrails())) {
    sequence.trail().TakePage(pools_);
  }
}

void Roster::TakePage(Sequence& sequence) {
  sequence.AddPage(pools_.full.Take());
  peak_pages_ = std::max(peak_pages_, pools_.limits.pages - pools_.full.available());
}

bool Roster::PreemptOneThatWaits() {
  const auto youngest = std::find_if(running_.rbegin(), running_.rend(),
                                     [](const auto& entry) { return entry.second.awaits_order(); });
  if (youngest == running_.rend()) return false;
  Preempt(std::prev(youngest.base()));
  return true;
}

void Roster::Preempt(Sequences::iterator entry) {
  Vacate(entry->second);
  queued_.insert(running_.extract(entry));
  ++preemptions_;
}

void Roster::Vacate(Sequence& sequence) {
  if (sequence.slot()) slots_.GiveBack(*sequence.slot(), sequence.last_step());
  sequence.Evict(pools_);
}

void Roster::CompleteStep(uint64_t step) {
  completed_step_ = step;
  slots_.CompleteStep(step);
  pools_.full.CompleteStep(step);
  pools_.trail.CompleteStep(step);
}

Sequence* Roster::Find(SequenceId id) {
  for (Sequences* sequences : {&running_, &queued_}) {
    if (const auto entry = sequences->find(id); entry != sequences->end()) return &entry->second;
  }
  return nullptr;
}

std::vector<SequenceId> Roster::Of(RequestId id) const {
  std::vector<SequenceId> ids;
  for (const Sequences* sequences : {&running_, &queued_}) {
    std::transform(FirstOf(*sequences, id), FirstOf(*sequences, id + 1), std::back_inserter(ids),
                   [](const auto& entry) { return entry.first; });
  }
  return ids;
}

int64_t Roster::QueuedRequests(RequestId end) const {
  return CountRequests(queued_, [&](RequestId id) {
    return id < end && FirstOf(running_, id) == FirstOf(running_, id + 1);
  });
}

v1::Load Roster::Load() const {
  const int64_t pages = pools_.limits.pages;
  v1::Load load;
  load.set_running_requests(CountRequests(running_, [](RequestId) { return true; }));
  load.set_queued_requests(QueuedRequests(std::numeric_limits<RequestId>::max()));
  load.set_kv_tokens(pages * kPageTokens);
  load.set_kv_tokens_used((pages - pools_.full.available()) * kPageTokens);
  load.set_kv_tokens_peak(peak_pages_ * kPageTokens);
  load.set_trail_pages(pools_.limits.trail.pages);
  load.set_trail_pages_used(pools_.limits.trail.pages - pools_.trail.available());
  load.set_cached_tokens(cached_tokens_);
  load.set_preemptions(preemptions_);
  return load;
}

}  // namespace weft
