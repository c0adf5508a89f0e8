#include "coordinator/text/pair_merger.h"

#include <algorithm>
#include <tuple>

namespace weft {

void PairMerger::Run(std::vector<Symbol>& symbols, FindMerge find_merge) {
  constexpr int32_t kNone = -1;
  const auto count = static_cast<int32_t>(symbols.size());
  if (count < 2) return;

  const auto later = [](const Candidate& a, const Candidate& b) {
    return std::tie(a.merge.cost, a.left) > std::tie(b.merge.cost, b.left);
  };
  const auto consider = [&](int32_t left) {
    if (left == kNone || links_[left].next == kNone) return;
    const Symbol& right = symbols[links_[left].next];
    if (const std::optional<Merge> merge = find_merge(symbols[left], right)) {
      heap_.push_back({*merge, left, right.end});
      std::push_heap(heap_.begin(), heap_.end(), later);
    }
  };

  links_.resize(count);
  for (int32_t i = 0; i < count; ++i) links_[i] = {i - 1, i + 1 < count ? i + 1 : kNone};
  for (int32_t i = 0; i < count; ++i) consider(i);

  while (!heap_.empty()) {
    std::pop_heap(heap_.begin(), heap_.end(), later);
    const auto [merge, left, end] = heap_.back();
    heap_.pop_back();
    const int32_t right = links_[left].next;
    if (right == kNone || symbols[right].end != end) continue;

    symbols[left] = {symbols[left].begin, end, merge.token};
    links_[left].next = links_[right].next;
    if (links_[left].next != kNone) links_[links_[left].next].previous = left;
    links_[right].next = kNone;
    consider(links_[left].previous);
    consider(left);
  }

  size_t kept = 0;
  for (int32_t i = 0; i != kNone; i = links_[i].next) symbols[kept++] = symbols[i];
  symbols.resize(kept);
}

}  // namespace weft
