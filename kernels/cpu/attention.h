#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "base/thread_pool.h"
#include "kernels/backend.h"
#include "kernels/cpu/kernel_table.h"

namespace weft::cpu {

// Fills the KV cache, and shares out attention's query tiles and splits among the threads. Its
// workspace depends on the number of threads alone. The kernels and the pool must outlive it.
class PagedAttention {
 public:
  PagedAttention(const KernelTable& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  absl::StatusOr<int64_t> ReserveWorkspace(const WorkspaceShape& shape);

  void RopeAndStore(Batch batch, const Rope& rope, Matrix queries, Matrix keys, ConstMatrix values,
                    const KvCache& cache);
  void Attend(Batch batch, ConstMatrix queries, const KvCache& cache, const AttentionScores& scores,
              Matrix output);
  // By the latest Attend.
  int64_t pages_read() const { return pages_read_; }

 private:
  class Tiles;

  // The two ways to the same bits: a task for each tile, or one for each split of each tile.
  void AttendTile(const QueryTile& tile, int thread);
  void AttendBySplits(const Tiles& tiles, Batch siblings);

  const KernelTable& kernels_;
  ThreadPool& pool_;
  int64_t pages_read_ = 0;
  Buffer workspace_;
  // In the workspace:
  std::span<AttentionScratch> scratch_;
  std::span<PartialAttention> merged_;
  std::span<PartialAttention> partials_;
};

}  // namespace weft::cpu
