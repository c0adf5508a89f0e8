// Which pages a block reads for a work item, in this round and under this layer's window.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/attention/softmax.h"

namespace weft::cuda::attention {

// The positions of an item's first and last queries.
struct Span {
  int first;
  int last;
};

struct ItemPages {
  Span positions;
  int first;  // There may be none.
  int end;
};

WEFT_DEVICE int PositionOf(const Heads& heads, const WorkItem& item, int in_tile) {
  const int row = (item.first_query + in_tile) / (heads.queries / heads.kv);
  return item.first_position + row * item.position_step;
}

WEFT_DEVICE ItemPages FindPages(const AttendArguments& a, const WorkItem& item, bool has_rounds) {
  const Span positions = {PositionOf(a.heads, item, 0),
                          PositionOf(a.heads, item, item.queries - 1)};
  const int earlier = has_rounds ? a.round.index * a.round.splits * kSplitPages : 0;
  if (earlier > 0 && item.partial == kNoPartial) return {};
  return {positions,
          Max(earlier + item.first_page, WindowStart(positions.first, a.window) / kPageTokens),
          Min(earlier + item.end_page, positions.last / kPageTokens + 1)};
}

WEFT_DEVICE const int32_t* TableOf(const AttendArguments& a, const WorkItem& item) {
  return reinterpret_cast<const int32_t*>(a.step) + a.step->tables + item.table;
}

}  // namespace weft::cuda::attention
