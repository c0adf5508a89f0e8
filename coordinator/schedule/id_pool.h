#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/status.h"

namespace weft {

// Hands out slot numbers. One that is given back is not handed out again while a step that
// names it is in flight.
class IdPool {
 public:
  explicit IdPool(int32_t size) : size_(size) {}

  int64_t available() const { return size_ - never_used_ + std::ssize(free_); }
  int64_t draining() const { return std::ssize(draining_); }
  int32_t Take() {
    WEFT_CHECK(available() > 0);
    if (free_.empty()) return never_used_++;
    const int32_t id = free_.back();
    free_.pop_back();
    return id;
  }

  // `last_step` is the latest step that names it.
  void GiveBack(int32_t id, uint64_t last_step) {
    if (last_step <= completed_) {
      free_.push_back(id);
    } else {
      draining_.emplace(last_step, id);
    }
  }

  void CompleteStep(uint64_t step) {
    completed_ = step;
    while (!draining_.empty() && draining_.begin()->first <= step) {
      free_.push_back(draining_.extract(draining_.begin()).mapped());
    }
  }

 private:
  int32_t size_;
  int32_t never_used_ = 0;  // The first of them.
  uint64_t completed_ = 0;
  std::vector<int32_t> free_;
  std::multimap<uint64_t, int32_t> draining_;
};

}  // namespace weft
