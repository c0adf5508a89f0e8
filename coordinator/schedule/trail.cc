#include "coordinator/schedule/trail.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/units.h"

namespace weft {
namespace {

constexpr int64_t kNoLimit = std::numeric_limits<int32_t>::max();
// A long prompt is often a document, and then a question of less than this.
constexpr int64_t kQuestionPages = 16;

// The first page that the token at `position` reads. A state counts as its last token's page.
int64_t FirstPageSeen(int64_t position, const TrailShape& shape) {
  const int64_t earlier = shape.is_recurrent ? 1 : shape.window - 1;
  return std::max<int64_t>(position - earlier, 0) / kPageTokens;
}

}  // namespace

int64_t Trail::Resume(std::span<const PagePool::Prefix> prefixes, int64_t last_pages,
                      Pools& pools) {
  const TrailShape& shape = pools.limits.trail;
  if (shape.pages == 0) return std::ssize(prefixes);
  int64_t start = 0;
  for (int64_t page = 0, found_from = 0; page < std::ssize(prefixes); ++page) {
    if (!pools.trail.Find(prefixes[page])) found_from = page + 1;
    if (found_from <= FirstPageSeen((page + 1) * kPageTokens, shape)) start = page + 1;
  }
  checkpoints_ = {start, std::ssize(prefixes), last_pages};
  if (last_pages - start >= 2 * kQuestionPages) checkpoints_.push_back(last_pages - kQuestionPages);
  committed_ = start * kPageTokens;
  first_page_ = FirstPageSeen(committed_, shape);
  for (int64_t page = first_page_; page < start; ++page) {
    pages_.push_back(*pools.trail.Find(prefixes[page]));
  }
  pools.trail.Hold(pages_);
  if (shape.is_recurrent && start > 0) page_to_copy_ = std::exchange(pages_, {})[0];
  unsent_ = pages_.size();
  return start;
}

bool Trail::CanFork(int64_t count, int64_t computed, const Pools& pools) const {
  const TrailShape& shape = pools.limits.trail;
  if (shape.pages == 0 || count == 0) return true;
  if (shape.is_recurrent) return count == computed && count == committed_;
  return first_page_ <= FirstPageSeen(count, shape);
}

Trail Trail::Fork(int64_t count, int64_t computed, Pools& pools) const {
  const TrailShape& shape = pools.limits.trail;
  Trail fork;
  fork.checkpoints_ = checkpoints_;
  if (shape.pages == 0 || count == 0) return fork;
  if (shape.is_recurrent) {
    fork.committed_ = count;
    fork.page_to_copy_ = page_to_copy_.value_or(pages_[0]);
  } else {
    const int64_t whole = count / kPageTokens;
    const auto at = [&](int64_t page) { return pages_.begin() + (page - first_page_); };
    fork.first_page_ = FirstPageSeen(count, shape);
    fork.pages_.assign(at(fork.first_page_), at(whole));
    fork.unsent_ = fork.pages_.size();
    const bool is_blank = page_to_copy_ && whole == computed / kPageTokens;
    if (count % kPageTokens != 0) fork.page_to_copy_ = is_blank ? *page_to_copy_ : *at(whole);
  }
  pools.trail.Hold(fork.pages_);
  if (fork.page_to_copy_) pools.trail.Hold({&*fork.page_to_copy_, 1});
  return fork;
}

void Trail::Release(uint64_t last_step, Pools& pools) {
  if (page_to_copy_) pages_.push_back(*page_to_copy_);
  for (const auto& [index, page] : unpublished_) pages_.push_back(page);
  pools.trail.Release(pages_, last_step);
  *this = {};
}

// A state is overwritten, so one that a fork has yet to copy must be left to it.
int64_t Trail::PagesLacking(int64_t end, const Pools& pools) const {
  const TrailShape& shape = pools.limits.trail;
  if (shape.pages == 0) return 0;
  if (shape.is_recurrent) return pages_.empty() || pools.trail.IsShared(pages_[0]) ? 1 : 0;
  return DivideRoundingUp(end, kPageTokens) - end_page();
}

void Trail::TakePage(Pools& pools) {
  if (pools.limits.trail.is_recurrent && !pages_.empty()) {
    page_to_copy_ = std::exchange(pages_, {})[0];
  }
  pages_.push_back(pools.trail.Take());
  ++unsent_;
}

int64_t Trail::Reach(int64_t computed, const Pools& pools) const {
  const TrailShape& shape = pools.limits.trail;
  if (shape.pages == 0) return kNoLimit;
  const auto fork = forks_.upper_bound(computed);
  int64_t reach = fork == forks_.end() ? kNoLimit : *fork;
  if (!shape.is_recurrent) return std::min(reach, end_page() * kPageTokens);
  for (const int64_t pages : checkpoints_) {
    if (pages * kPageTokens > computed) reach = std::min(reach, pages * kPageTokens);
  }
  return reach;
}

int64_t Trail::RoomForDraft(int64_t end, const Pools& pools) const {
  const TrailShape& shape = pools.limits.trail;
  if (shape.pages == 0) return kNoLimit;
  return shape.is_recurrent ? kMostTentativeRows : end_page() * kPageTokens - end;
}

void Trail::Plan(uint64_t step, int64_t end, int64_t published, Pools& pools,
                 internal::SequenceStep& plan) {
  const TrailShape& shape = pools.limits.trail;
  if (shape.pages == 0) return;
  if (plan.has_setup()) plan.mutable_setup()->set_first_trail_page(first_page_);
  plan.mutable_new_trail_pages()->Add(pages_.end() - std::exchange(unsent_, 0), pages_.end());
  if (const std::optional<int32_t> page = std::exchange(page_to_copy_, std::nullopt)) {
    plan.set_copied_trail_page(*page);
    pools.trail.Release({&*page, 1}, step);
  }
  if (!shape.is_recurrent) return SlideWindow(step, end, published, pools);

  committed_ = end;
  // No checkpoint is worth pre-empting for.
  const int64_t page = end / kPageTokens - 1;
  if (end % kPageTokens == 0 && IsAtCheckpoint(page, shape) && pools.trail.available() > 0) {
    unpublished_.emplace(page, pages_[0]);
    pools.trail.Hold(pages_);
    TakePage(pools);
  }
}

// It keeps what the start of its last page saw, where a later prompt could resume.
void Trail::SlideWindow(uint64_t step, int64_t end, int64_t published, Pools& pools) {
  const TrailShape& shape = pools.limits.trail;
  const int64_t first_kept = FirstPageSeen((end - 1) / kPageTokens * kPageTokens, shape);
  auto page = pages_.begin();
  for (; first_page_ < first_kept; ++first_page_, ++page) {
    if (!IsAtCheckpoint(first_page_, shape)) {
      pools.trail.Discard(*page, step);
    } else if (first_page_ < published) {
      pools.trail.Release({&*page, 1}, step);
    } else {
      unpublished_.emplace(first_page_, *page);
    }
  }
  pages_.erase(pages_.begin(), page);
}

bool Trail::IsAtCheckpoint(int64_t page, const TrailShape& shape) const {
  return std::ranges::any_of(checkpoints_, [&](int64_t pages) {
    return page >= FirstPageSeen(pages * kPageTokens, shape) && page < pages;
  });
}

void Trail::Publish(PagePool::Prefix prefix, uint64_t last_step, Pools& pools) {
  const int64_t index = prefix.pages - 1;
  if (const auto left = unpublished_.extract(index)) {
    pools.trail.PublishAs(prefix, left.mapped());
    pools.trail.Release({&left.mapped(), 1}, last_step);
  } else if (pools.limits.trail.window > 0 && index >= first_page_) {
    pools.trail.PublishAs(prefix, pages_[index - first_page_]);
  }
}

}  // namespace weft
