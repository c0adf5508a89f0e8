#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include "base/token.h"

namespace weft {

// The logical pages of the KV cache, which sequences may share.
//
// A full page can be published under the tokens that led to it. It then stays to be found after its
// last holder has gone, until its room is needed. No page is handed out for writing while a step
// that names it is in flight.
class PagePool {
 public:
  // Stands for the exact tokens of a sequence's first pages. Never reused.
  struct Prefix {
    uint64_t serial = 0;
    int64_t pages = 0;
  };
  struct Match {
    Prefix prefix;
    std::vector<int32_t> pages;
  };

  explicit PagePool(int32_t size) : size_(size) {}

  // To Take, published ones included.
  int64_t available() const {
    return size_ - std::ssize(pages_) + std::ssize(free_) + std::ssize(resting_);
  }
  // More will be, once the steps in flight have completed.
  int64_t draining() const { return std::ssize(draining_); }

  // Holds a page to write. It evicts the least recently used published one if it has no other.
  int32_t Take();
  // Holds the pages of the longest published prefix of `tokens`.
  Match Share(std::span<const Token> tokens);
  // Adds a holder to pages that have one, or are published.
  void Hold(std::span<const int32_t> pages);
  bool IsShared(int32_t page) const { return pages_[page].holders > 1; }
  // `last_step` is the holder's latest step that names them.
  void Release(std::span<const int32_t> pages, uint64_t last_step);
  // The same for one that is not worth keeping published, unless someone else holds it.
  void Discard(int32_t page, uint64_t last_step);

  // Publishes the pages after `prefix` that `computed` fills, and returns the longer prefix.
  Prefix Publish(Prefix prefix, std::span<const Token> computed, std::span<const int32_t> pages);
  // Of a published page.
  Prefix PrefixOf(int32_t page) const { return pages_[page].prefix; }
  // A pool of trails publishes its pages under the other pool's prefixes.
  void PublishAs(Prefix prefix, int32_t page);
  std::optional<int32_t> Find(Prefix prefix) const;

  void CompleteStep(uint64_t step);

 private:
  // The serial of the prefix before a page, and the page's tokens.
  using Key = std::pair<uint64_t, std::array<Token, kPageTokens>>;
  using Index = std::map<Key, int32_t>;
  // The last step, minus the length of the prefix, and the page. So a prefix loses its end first.
  using Age = std::tuple<uint64_t, int64_t, int32_t>;

  struct Page {
    int holders = 0;
    uint64_t last_step = 0;
    std::optional<Index::iterator> entry;  // If it is published,
    Prefix prefix;                         // as the end of this.
  };

  static Key KeyAfter(Prefix prefix, std::span<const Token> tokens);
  Age AgeOf(int32_t id) const { return {pages_[id].last_step, -pages_[id].prefix.pages, id}; }
  void Rest(int32_t id);

  int32_t size_;
  std::vector<Page> pages_;  // Those that were ever used. The others need not become resident.
  Index index_;
  // A page without holders is in one of these three.
  std::set<Age> draining_;
  std::set<Age> resting_;  // Published.
  std::vector<int32_t> free_;
  uint64_t completed_ = 0;
  uint64_t last_serial_ = 0;
};

}  // namespace weft
