// The records in which the host tells the kernels of a step. No kernel writes them.
//
// A row is a token of the batch. A query is one head of a row. A sequence's queries for one KV head
// are numbered row by row, so query q is head q % group of its row q / group.
#pragma once

#include <cstdint>

#include "base/token.h"

namespace weft::cuda::attention {

// The pages from i * kSplitPages on get a softmax of their own, and these splits merge in order.
inline constexpr int kSplitPages = 4;
inline constexpr int kSplitKeys = kSplitPages * kPageTokens;

// The two shapes of block. Narrow is bound by memory, and wide by the tensor cores.
enum class Form { kNarrow, kWide };

// Splits that outnumber the partial results take several rounds of launches. Each round does the
// next `splits` of them, with the same items and the same partial results.
struct Round {
  int32_t index = 0;
  int32_t splits = INT32_MAX;
};
// Between rounds, a row's total is in a partial result. Rounds write two of them by turns, so that
// none overwrites what its other threads have yet to read.
inline constexpr int kCarries = 2;

// The place in the cache of a row's keys and values.
struct alignas(16) Destination {
  int32_t page;
  int32_t copied_page;  // That `page` first becomes a copy of, or kNoPage.
  int16_t slot;
  int16_t clears_rest;  // Whether it is the step's last row in a page that the step began.
};

inline constexpr int32_t kNoPartial = -1;

// A tile of one sequence's queries and a run of its pages. A block does this for one KV head.
// Siblings count as one sequence, whose rows all have the same position.
struct alignas(16) WorkItem {
  int32_t first_row;       // The sequence's.
  int32_t first_position;  // Likewise.
  int32_t table;           // The sequence's page 0, among the step's page tables.
  int32_t first_query;
  int16_t queries;
  int16_t position_step;  // From row to row.
  int32_t first_page;     // In the first round.
  int32_t end_page;
  // If the pages are one split of several: the partial result for the sequence's first row.
  int32_t partial;
};

// A row whose split i of a round is in the partial result first_partial + i * stride. If there are
// several rounds, its carries are at i = -1 and -2.
struct alignas(16) SplitRow {
  int32_t row;
  int32_t position;
  int32_t first_partial;
  int32_t stride;
};

// What changes between steps that have the same launches.
struct alignas(16) StepHeader {
  int32_t narrow_items;
  int32_t split_rows[2];  // Of each Form.
  int32_t tables;         // Their distance from this header, in page numbers.
};

}  // namespace weft::cuda::attention
