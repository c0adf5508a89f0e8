#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "coordinator/schedule/id_pool.h"
#include "coordinator/schedule/page_pool.h"
#include "coordinator/schedule/request.h"
#include "coordinator/schedule/sequence.h"
#include "model/footprint.h"
#include "weft/v1/cluster.pb.h"

namespace weft {

// All open sequences, and which of them have a slot and pages. The others are queued.
//
// A request's sequences are siblings. Each is admitted and pre-empted alone, and whenever one is
// admitted it forks from the running sibling that it has most in common with. That is all there is
// to sharing a prompt, to branching a beam, and to rebuilding either.
class Roster {
 public:
  using Sequences = std::map<SequenceId, Sequence>;

  // Queues every sequence, with nothing in the cache, for empty slots and pages.
  void StartOver(const StepLimits& limits);

  void Enqueue(SequenceId id, Sequence sequence);
  // Either may have ended already.
  void Remove(SequenceId id);
  void Remove(RequestId id);
  // For a request whose sequences all await an order.
  void Rebranch(RequestId id, std::span<const Branch::Child> children);

  // Lets in as many queued sequences as fit, but for those of the requests that are `held`.
  // They may be in any step that is planned from now on. Batch work makes room for the others.
  void Admit(const std::set<RequestId>& held);
  // Finds the pages for a running sequence's next token. It may pre-empt younger ones.
  bool Grow(SequenceId id);
  // And for the rest of its draft, if that takes nothing from the others.
  void GrowForDraft(Sequence& sequence);
  // Pre-empts the youngest running sequence that awaits an order, if there is one.
  bool PreemptOneThatWaits();
  void CompleteStep(uint64_t step);

  Sequence* Find(SequenceId id);
  // The ids of its open sequences.
  std::vector<SequenceId> Of(RequestId id) const;
  Sequences& running() { return running_; }
  const Sequences& queued() const { return queued_; }
  Pools& pools() { return pools_; }
  bool empty() const { return running_.empty() && queued_.empty(); }
  // Those below `end` of which no sequence is running.
  int64_t QueuedRequests(RequestId end) const;
  v1::Load Load() const;

 private:
  struct Kin {
    Sequence* sibling = nullptr;
    int64_t tokens = 0;
  };

  enum class Outcome { kPlaced, kAwaitsSibling, kWaits };

  bool PreemptBatchWork();
  bool FreeSlotFor(RequestId request);
  Outcome TryToPlace(RequestId request, Sequence& sequence);
  Kin ClosestKin(RequestId request, const Sequence& sequence);
  int64_t GrowingTrails() const;
  bool MakeRoom(SequenceId id, const PagePool& pool);
  void TakePage(Sequence& sequence);
  void ExtendTrail(Sequence& sequence, int64_t end);
  void Preempt(Sequences::iterator entry);
  void Vacate(Sequence& sequence);

  IdPool slots_{0};
  Pools pools_;
  Sequences queued_;
  Sequences running_;
  uint64_t completed_step_ = 0;
  uint64_t cached_tokens_ = 0;
  uint64_t preemptions_ = 0;
  int64_t peak_pages_ = 0;
};

}  // namespace weft
