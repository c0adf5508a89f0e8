#include "coordinator/schedule/page_pool.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace weft {

int32_t PagePool::Take() {
  WEFT_CHECK(available() > 0);
  auto id = static_cast<int32_t>(pages_.size());
  if (!free_.empty()) {
    id = free_.back();
    free_.pop_back();
  } else if (id < size_) {
    pages_.emplace_back();
  } else {
    id = std::get<2>(resting_.extract(resting_.begin()).value());
    index_.erase(*pages_[id].entry);
  }
  pages_[id] = {.holders = 1};
  return id;
}

PagePool::Match PagePool::Share(std::span<const Token> tokens) {
  Match match;
  while (match.prefix.pages < std::ssize(tokens) / kPageTokens) {
    const auto entry = index_.find(KeyAfter(match.prefix, tokens));
    if (entry == index_.end()) break;
    const int32_t id = entry->second;
    Hold({&id, 1});
    match.pages.push_back(id);
    match.prefix = pages_[id].prefix;
  }
  return match;
}

void PagePool::Hold(std::span<const int32_t> pages) {
  for (const int32_t id : pages) {
    if (pages_[id].holders++ > 0) continue;
    draining_.erase(AgeOf(id));
    resting_.erase(AgeOf(id));
  }
}

void PagePool::Release(std::span<const int32_t> pages, uint64_t last_step) {
  for (const int32_t id : pages) {
    Page& page = pages_[id];
    page.last_step = std::max(page.last_step, last_step);
    if (--page.holders > 0) continue;
    if (page.last_step > completed_) {
      draining_.insert(AgeOf(id));
    } else {
      Rest(id);
    }
  }
}

void PagePool::Discard(int32_t page, uint64_t last_step) {
  if (!IsShared(page) && pages_[page].entry) {
    index_.erase(*std::exchange(pages_[page].entry, std::nullopt));
  }
  Release({&page, 1}, last_step);
}

// If two sequences computed the same page side by side, the first stands for both while it is held.
PagePool::Prefix PagePool::Publish(Prefix prefix, std::span<const Token> computed,
                                   std::span<const int32_t> pages) {
  while (prefix.pages < std::ssize(computed) / kPageTokens) {
    const auto [entry, is_new] = index_.emplace(KeyAfter(prefix, computed), pages[prefix.pages]);
    const int32_t id = pages[prefix.pages];
    prefix = is_new ? Prefix{++last_serial_, prefix.pages + 1} : pages_[entry->second].prefix;
    if (!is_new) {
      const int32_t first = entry->second;
      if (pages_[first].holders > 0 || pages_[id].entry) continue;
      pages_[first].entry.reset();
      if (resting_.erase(AgeOf(first)) > 0) free_.push_back(first);
      entry->second = id;
    }
    pages_[id].entry = entry;
    pages_[id].prefix = prefix;
  }
  return prefix;
}

void PagePool::PublishAs(Prefix prefix, int32_t page) {
  if (pages_[page].entry) return;
  if (const auto [entry, is_new] = index_.emplace(Key{prefix.serial, {}}, page); is_new) {
    pages_[page].entry = entry;
    pages_[page].prefix = prefix;
  }
}

std::optional<int32_t> PagePool::Find(Prefix prefix) const {
  const auto entry = index_.find({prefix.serial, {}});
  return entry == index_.end() ? std::nullopt : std::optional(entry->second);
}

void PagePool::CompleteStep(uint64_t step) {
  completed_ = step;
  while (!draining_.empty() && std::get<0>(*draining_.begin()) <= step) {
    Rest(std::get<2>(draining_.extract(draining_.begin()).value()));
  }
}

PagePool::Key PagePool::KeyAfter(Prefix prefix, std::span<const Token> tokens) {
  Key key = {prefix.serial, {}};
  std::ranges::copy(tokens.subspan(prefix.pages * kPageTokens, kPageTokens), key.second.begin());
  return key;
}

void PagePool::Rest(int32_t id) {
  if (pages_[id].entry) {
    resting_.insert(AgeOf(id));
  } else {
    free_.push_back(id);
  }
}

}  // namespace weft
