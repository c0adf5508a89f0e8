#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "coordinator/schedule/page_pool.h"
#include "model/footprint.h"
#include "weft/internal/step.pb.h"

namespace weft {

// All the pages that a pipeline's sequences share.
struct Pools {
  explicit Pools(const StepLimits& step_limits = {})
      : limits(step_limits), full(limits.pages), trail(limits.trail.pages) {}

  StepLimits limits;
  PagePool full;
  PagePool trail;
};

// One sequence's pages in the layers that do not keep every position: those that its window
// touches, or one that is its recurrent state. Without such layers it is empty and limits nothing.
//
// A prefix can be reused only where all of a trail is still published. So a trail leaves its pages
// to be found at a few checkpoints, which are ends of pages, and frees the others as it moves on.
class Trail {
 public:
  // For an empty one. `prefixes` end with each page that the sequence found in the full pool. It
  // starts after as many of those as it can, and returns their number. Its checkpoints are there,
  // where `prefixes` end, since other prompts may well part ways there too, and at or near
  // `last_pages`.
  int64_t Resume(std::span<const PagePool::Prefix> prefixes, int64_t last_pages, Pools& pools);
  // Whether another can start after `count` of the `computed` tokens.
  bool CanFork(int64_t count, int64_t computed, const Pools& pools) const;
  Trail Fork(int64_t count, int64_t computed, Pools& pools) const;
  // A trail does not go back, so a step has to end there.
  void ExpectFork(int64_t count) { forks_.insert(count); }
  void Release(uint64_t last_step, Pools& pools);

  // How many more pages it needs to compute the tokens before `end`.
  int64_t PagesLacking(int64_t end, const Pools& pools) const;
  void TakePage(Pools& pools);
  // The end of the longest step from `computed`, and the longest draft after a step's end.
  int64_t Reach(int64_t computed, const Pools& pools) const;
  int64_t RoomForDraft(int64_t end, const Pools& pools) const;

  // Writes its part of a step whose tokens end at `end`, without a draft's, and moves on.
  // `published` is how many of its pages Publish has had.
  void Plan(uint64_t step, int64_t end, int64_t published, Pools& pools,
            internal::SequenceStep& plan);
  // For each page in turn, when the step that filled it has completed.
  void Publish(PagePool::Prefix prefix, uint64_t last_step, Pools& pools);

 private:
  int64_t end_page() const { return first_page_ + std::ssize(pages_); }
  bool IsAtCheckpoint(int64_t page, const TrailShape& shape) const;
  void SlideWindow(uint64_t step, int64_t end, int64_t published, Pools& pools);

  int64_t first_page_ = 0;  // Of a window, among the sequence's.
  std::vector<int32_t> pages_;
  size_t unsent_ = 0;  // The last of those.
  // The page that its next token writes to is to be a copy of this one, which it holds too.
  std::optional<int32_t> page_to_copy_;
  int64_t committed_ = 0;             // Tokens in a state, which lacks an accepted draft's.
  std::vector<int64_t> checkpoints_;  // In pages.
  std::set<int64_t> forks_;
  std::map<int64_t, int32_t> unpublished_;  // Left behind at checkpoints, and held until then.
};

}  // namespace weft
