// Divides a step's attention among blocks. It knows no device, and no plan changes a result.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/attention/work.h"

namespace weft::cuda::attention {

template <typename T>
struct ByForm : std::array<T, 2> {
  T& operator[](Form form) { return this->at(static_cast<size_t>(form)); }
  const T& operator[](Form form) const { return this->at(static_cast<size_t>(form)); }
};
inline constexpr Form kForms[] = {Form::kNarrow, Form::kWide};

struct PlanLimits {
  Heads heads;
  ByForm<int> tile_queries = {};
  ByForm<int> least_queries = {};    // A block is no faster with fewer.
  ByForm<int> resident_blocks = {};  // On the whole GPU.
  int partials = 0;                  // The forms run one after the other, so each may use all.
  bool trails = false;  // Tables begin with stale entries, which may be equal by chance.
};

struct StepPlan {
  std::vector<Destination> destinations;  // One for each row.
  ByForm<std::vector<WorkItem>> items;    // The longest first.
  ByForm<std::vector<SplitRow>> split_rows;
  int rounds = 1;  // Of the wide form. The narrow one may be replayed, so it has one.
  int round_splits = 0;
  std::vector<int32_t> tables;
  bool replayable = false;  // Its launches depend only on its rows and on whether it copies.
  bool copies = false;
  int64_t pages_read = 0;  // By all its items, for one KV head and without a window.
  std::vector<const SequenceRows*> longest_first;  // PlanStep's scratch.

  int rows() const { return static_cast<int>(destinations.size()); }
  void Reserve(int64_t most_rows, int64_t most_items, int64_t most_pages);
};

// Overwrites `plan`. It allocates nothing for a step that the plan has reserved for.
void PlanStep(const PlanLimits& limits, Batch batch, StepPlan& plan);

// The most tiles that this many rows make. A split row counts once for each partial result.
int64_t MostTiles(const PlanLimits& limits, int64_t rows);

// Byte offsets in a plan's one upload, which begins with its StepHeader. If the step is all
// narrow, those up to its items depend only on the number of rows.
struct StepLayout {
  StepLayout() = default;
  StepLayout(int64_t rows, int64_t wide_split_rows, ByForm<int64_t> item_counts, int64_t pages);

  int64_t destinations = 0;
  ByForm<int64_t> split_rows = {};
  ByForm<int64_t> items = {};
  int64_t tables = 0;
  int64_t bytes = 0;
};

// Overwrites `upload`.
StepLayout PackStep(const StepPlan& plan, std::vector<std::byte>& upload);

}  // namespace weft::cuda::attention
