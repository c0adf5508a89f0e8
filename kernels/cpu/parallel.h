#pragma once

#include <algorithm>
#include <cstdint>

#include "base/thread_pool.h"

namespace weft::cpu {

// Calls body(begin, end) for ranges that cover [0, items). `item_cost` is roughly an item's cycles.
//
// Work too small to repay waking a thread stays on the caller. Ranges shrink towards the end: long
// ones keep the prefetchers streaming, and short ones let the threads finish together.
template <typename Body>
void ParallelRanges(ThreadPool& pool, int64_t items, int64_t item_cost, Body body) {
  constexpr int64_t kLeastTaskCost = 4096;
  constexpr int64_t kTasksPerThread = 8;
  const int64_t tasks =
      std::min({items, items * item_cost / kLeastTaskCost, kTasksPerThread * pool.threads()});
  if (tasks <= 1 || pool.threads() == 1) return body(0, items);
  // Each task has one item, and a share of the others that falls linearly.
  const auto items_in_last = [&](int64_t last) {
    return last + (items - tasks) * last * last / (tasks * tasks);
  };
  pool.ParallelFor(tasks, [&](int64_t task, int) {
    body(items - items_in_last(tasks - task), items - items_in_last(tasks - task - 1));
  });
}

}  // namespace weft::cpu
