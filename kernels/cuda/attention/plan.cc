#include "kernels/cuda/attention/plan.h"

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>

#include "base/status.h"
#include "base/units.h"

namespace weft::cuda::attention {
namespace {

// Up to here, a wide block is done so soon that dividing its work would gain nothing.
constexpr int kShortWidePages = 3 * kSplitPages;
// With fewer splits in each, rounds would spend their time on launches and carries.
constexpr int kLeastRoundSplits = 4;

// Siblings that share fewer pages gain less from one wide tile than they lose with their graph.
constexpr int kLeastWideSharedPages = 4 * kSplitPages;

int PagesUpTo(int64_t position) { return static_cast<int>(position / kPageTokens) + 1; }
int PagesOf(const SequenceRows& sequence) {
  return PagesUpTo(sequence.first_position + sequence.rows - 1);
}
int SplitsOf(const SequenceRows& sequence) {
  return DivideRoundingUp(PagesOf(sequence), kSplitPages);
}

int GroupOf(const PlanLimits& limits) { return limits.heads.queries / limits.heads.kv; }

// A single row is narrow whatever its group, so that decoding always launches the same kernel.
Form FormOf(const PlanLimits& limits, const SequenceRows& sequence) {
  return sequence.rows == 1 || sequence.rows * GroupOf(limits) <= limits.tile_queries[Form::kNarrow]
             ? Form::kNarrow
             : Form::kWide;
}

// The most pages that a block should do alone, while the rest of the GPU shares out the step.
// Narrow splits cost next to nothing. A wide one moves about three times the bytes that it would
// have.
ByForm<int64_t> LongestWhole(const PlanLimits& limits, Batch batch) {
  ByForm<int64_t> share = {};
  for (const SequenceRows& sequence : batch) {
    const Form form = FormOf(limits, sequence);
    const int64_t tiles =
        DivideRoundingUp(sequence.rows * GroupOf(limits), limits.tile_queries[form]);
    share[form] += tiles * limits.heads.kv * PagesUpTo(sequence.first_position + sequence.rows / 2);
  }
  for (const Form form : kForms) share[form] /= limits.resident_blocks[form];
  return {std::max<int64_t>(share[Form::kNarrow] / 2, kSplitPages),
          std::max<int64_t>(3 * share[Form::kWide], kShortWidePages)};
}

void AddDestinations(const SequenceRows& sequence, StepPlan& plan) {
  for (int64_t i = 0; i < sequence.rows; ++i) {
    const int64_t position = sequence.first_position + i;
    const auto slot = static_cast<int16_t>(position % kPageTokens);
    plan.destinations[sequence.first_row + i] = {
        .page = sequence.pages[position / kPageTokens],
        .copied_page = i == 0 ? sequence.copied_page : kNoPage,
        .slot = slot,
        .clears_rest = i == sequence.rows - 1 && slot <= i};
  }
  plan.copies |= sequence.copied_page != kNoPage;
}

// How a sequence's work is cut into items.
struct Division {
  int tile_queries;
  // Split s of a round, for the sequence's row r, is partial result first_partial + s * rows + r.
  int first_partial = kNoPartial;
  int round_splits = Round().splits;
};

void AddItems(const PlanLimits& limits, const SequenceRows& sequence, const Division& division,
              StepPlan& plan) {
  const Form form = FormOf(limits, sequence);
  const int first_partial = division.first_partial;
  const auto rows = static_cast<int>(sequence.rows);
  const int queries = rows * GroupOf(limits);
  WorkItem item = {.first_row = static_cast<int32_t>(sequence.first_row),
                   .first_position = static_cast<int32_t>(sequence.first_position),
                   .table = static_cast<int32_t>(plan.tables.size()),
                   .first_query = 0,
                   .queries = 0,
                   .position_step = 1,
                   .first_page = 0,
                   .end_page = 0,
                   .partial = kNoPartial};
  const bool whole = first_partial == kNoPartial;
  for (; item.first_query < queries; item.first_query += item.queries) {
    item.queries =
        static_cast<int16_t>(std::min(division.tile_queries, queries - item.first_query));
    const int pages =
        PagesUpTo(item.first_position + (item.first_query + item.queries - 1) / GroupOf(limits));
    plan.pages_read += pages;
    for (item.first_page = 0;
         item.first_page < pages && item.first_page / kSplitPages < division.round_splits;
         item.first_page = item.end_page) {
      item.end_page = whole ? pages : std::min(item.first_page + kSplitPages, pages);
      if (!whole) item.partial = first_partial + item.first_page / kSplitPages * rows;
      plan.items[form].push_back(item);
    }
  }
  for (int i = 0; !whole && i < rows; ++i) {
    plan.split_rows[form].push_back(
        {item.first_row + i, item.first_position + i, first_partial + i, rows});
  }
  plan.tables.insert(plan.tables.end(), sequence.pages.begin(),
                     sequence.pages.begin() + PagesOf(sequence));
}

bool SharePages(const SequenceRows& a, const SequenceRows& b, int first, int end) {
  return end <= PagesOf(a) &&
         std::equal(a.pages.begin() + first, a.pages.begin() + end, b.pages.begin() + first);
}

// Every split is divided, and neighbours that share all of it are in the same tiles.
void AddSiblings(const PlanLimits& limits, Batch siblings, Form form, int first_partial,
                 StepPlan& plan) {
  const auto rows = static_cast<int>(siblings.size());
  const int pages = PagesOf(siblings[0]);
  const int group = GroupOf(limits);
  const auto first_row = static_cast<int32_t>(siblings[0].first_row);
  const auto position = static_cast<int32_t>(siblings[0].first_position);
  const auto tables = static_cast<int32_t>(plan.tables.size());
  for (int first_page = 0; first_page < pages; first_page += kSplitPages) {
    const int end_page = std::min(first_page + kSplitPages, pages);
    for (int first = 0, end = 1; first < rows; first = end++) {
      while (end < rows && SharePages(siblings[first], siblings[end], first_page, end_page)) ++end;
      for (int query = first * group; query < end * group; query += limits.tile_queries[form]) {
        plan.items[form].push_back({.first_row = first_row,
                                    .first_position = position,
                                    .table = tables + first * pages,
                                    .first_query = query,
                                    .queries = static_cast<int16_t>(
                                        std::min(limits.tile_queries[form], end * group - query)),
                                    .position_step = 0,
                                    .first_page = first_page,
                                    .end_page = end_page,
                                    .partial = first_partial + first_page / kSplitPages * rows});
        plan.pages_read += end_page - first_page;
      }
    }
  }
  for (int i = 0; i < rows; ++i) {
    plan.split_rows[form].push_back({first_row + i, position, first_partial + i, rows});
    plan.tables.insert(plan.tables.end(), siblings[i].pages.begin(),
                       siblings[i].pages.begin() + pages);
  }
}

// Plans the siblings that share a split, and lists all other sequences in `longest_first`. Returns
// the partial results that it took. They are wide only if nothing else is, so never in rounds.
int PlanSiblings(const PlanLimits& limits, Batch batch, StepPlan& plan) {
  const bool decodes = std::ssize(batch) == plan.rows();
  int partials = 0;
  for (Batch siblings; !batch.empty(); batch = batch.subspan(siblings.size())) {
    siblings = FirstSiblings(batch);
    const int64_t needed = std::ssize(siblings) * SplitsOf(siblings[0]);
    if (siblings.size() == 1 || !SharePages(siblings.front(), siblings.back(), 0, kSplitPages) ||
        needed > limits.partials - partials) {
      for (const SequenceRows& sequence : siblings) plan.longest_first.push_back(&sequence);
      continue;
    }
    const bool wide = decodes && !limits.trails &&
                      std::ssize(siblings) * GroupOf(limits) > limits.tile_queries[Form::kNarrow] &&
                      SharePages(siblings.front(), siblings.back(), 0, kLeastWideSharedPages);
    AddSiblings(limits, siblings, wide ? Form::kWide : Form::kNarrow,
                std::exchange(partials, partials + needed), plan);
  }
  return partials;
}

// Scarce partial results, of which `partials` are taken, go to the longest.
void PlanNarrow(const PlanLimits& limits, int64_t longest_whole, int partials, StepPlan& plan) {
  for (const SequenceRows* sequence : plan.longest_first) {
    if (FormOf(limits, *sequence) != Form::kNarrow) continue;
    Division division = {limits.tile_queries[Form::kNarrow]};
    const int64_t needed = sequence->rows * SplitsOf(*sequence);
    if (PagesOf(*sequence) > longest_whole && needed <= limits.partials - partials) {
      division.first_partial = std::exchange(partials, partials + needed);
    }
    AddItems(limits, *sequence, division, plan);
  }
}

// The splits in a round of the wide sequences that are too long, or 0 if they cannot be split.
int RoundSplits(const PlanLimits& limits, int64_t longest_whole, Batch batch) {
  int64_t rows = 0;
  int64_t needed = 0;
  for (const SequenceRows& sequence : batch) {
    if (FormOf(limits, sequence) != Form::kWide || PagesOf(sequence) <= longest_whole) continue;
    rows += sequence.rows;
    needed += sequence.rows * SplitsOf(sequence);
  }
  if (needed <= limits.partials) return Round().splits;
  const int splits = static_cast<int>(limits.partials / rows) - kCarries;
  return splits >= kLeastRoundSplits ? splits : 0;
}

// Smaller tiles read the pages more often, so they pay only while each gets a multiprocessor that
// would have been idle.
bool SmallTilesFit(const PlanLimits& limits, Batch batch) {
  int64_t tiles = 0;
  for (const SequenceRows& sequence : batch) {
    if (FormOf(limits, sequence) != Form::kWide) continue;
    tiles += DivideRoundingUp(sequence.rows * GroupOf(limits), limits.least_queries[Form::kWide]);
  }
  return tiles * limits.heads.kv <= limits.resident_blocks[Form::kWide];
}

void PlanWide(const PlanLimits& limits, int64_t longest_whole, Batch batch, StepPlan& plan) {
  const bool small_tiles_fit = SmallTilesFit(limits, batch);
  plan.round_splits = RoundSplits(limits, longest_whole, batch);
  plan.rounds = 1;
  const int carries = plan.round_splits == Round().splits ? 0 : kCarries;
  int partials = 0;
  for (const SequenceRows* sequence : plan.longest_first) {
    if (FormOf(limits, *sequence) != Form::kWide) continue;
    Division division = {limits.tile_queries[Form::kWide]};
    if (PagesOf(*sequence) > longest_whole && plan.round_splits > 0) {
      const auto rows = static_cast<int>(sequence->rows);
      division.round_splits = std::min(SplitsOf(*sequence), plan.round_splits);
      division.first_partial = partials + carries * rows;
      partials = division.first_partial + division.round_splits * rows;
      plan.rounds =
          std::max<int>(plan.rounds, DivideRoundingUp(SplitsOf(*sequence), division.round_splits));
    } else if (PagesOf(*sequence) > kShortWidePages && small_tiles_fit) {
      division.tile_queries = limits.least_queries[Form::kWide];
    }
    AddItems(limits, *sequence, division, plan);
  }
}

// Among equals, those that read the same pages are neighbours.
auto Rank(const WorkItem& item) {
  return std::tuple(item.first_page - item.end_page, item.table, item.first_page, item.first_query);
}

template <typename T>
void Place(std::span<const T> values, int64_t offset, std::vector<std::byte>& upload) {
  std::ranges::copy(std::as_bytes(values), upload.begin() + offset);
}

}  // namespace

void StepPlan::Reserve(int64_t most_rows, int64_t most_items, int64_t most_pages) {
  destinations.reserve(most_rows);
  for (const Form form : kForms) {
    items[form].reserve(most_items);
    split_rows[form].reserve(most_rows);
  }
  tables.reserve(most_pages);
  longest_first.reserve(most_rows);
}

void PlanStep(const PlanLimits& limits, Batch batch, StepPlan& plan) {
  plan.destinations.resize(batch.empty() ? 0 : batch.back().first_row + batch.back().rows);
  plan.copies = false;
  plan.pages_read = 0;
  for (std::vector<WorkItem>& items : plan.items) items.clear();
  for (std::vector<SplitRow>& rows : plan.split_rows) rows.clear();
  plan.tables.clear();
  plan.longest_first.clear();
  for (const SequenceRows& sequence : batch) {
    WEFT_CHECK(sequence.rows > 0 && PagesOf(sequence) <= std::ssize(sequence.pages));
    AddDestinations(sequence, plan);
  }
  const int taken = PlanSiblings(limits, batch, plan);
  std::sort(plan.longest_first.begin(), plan.longest_first.end(), [](const auto* a, const auto* b) {
    return std::pair(-PagesOf(*a), a->first_row) < std::pair(-PagesOf(*b), b->first_row);
  });

  const ByForm<int64_t> longest_whole = LongestWhole(limits, batch);
  PlanNarrow(limits, longest_whole[Form::kNarrow], taken, plan);
  PlanWide(limits, longest_whole[Form::kWide], batch, plan);
  plan.replayable = std::ssize(batch) == plan.rows() && plan.items[Form::kWide].empty();
  for (std::vector<WorkItem>& items : plan.items) {
    std::sort(items.begin(), items.end(),
              [](const WorkItem& a, const WorkItem& b) { return Rank(a) < Rank(b); });
  }
}

int64_t MostTiles(const PlanLimits& limits, int64_t rows) {
  return rows * DivideRoundingUp(GroupOf(limits), limits.tile_queries[Form::kNarrow]);
}

StepLayout::StepLayout(int64_t rows, int64_t wide_split_rows, ByForm<int64_t> item_counts,
                       int64_t pages) {
  const auto take = [&](int64_t count, int64_t size) {
    return std::exchange(bytes, RoundUp(bytes + count * size, alignof(WorkItem)));
  };
  take(1, sizeof(StepHeader));
  destinations = take(rows, sizeof(Destination));
  split_rows[Form::kNarrow] = take(rows - wide_split_rows, sizeof(SplitRow));
  split_rows[Form::kWide] = take(wide_split_rows, sizeof(SplitRow));
  for (const Form form : kForms) items[form] = take(item_counts[form], sizeof(WorkItem));
  tables = take(pages, sizeof(int32_t));
}

StepLayout PackStep(const StepPlan& plan, std::vector<std::byte>& upload) {
  const auto count = [](const auto& values) { return static_cast<int32_t>(values.size()); };
  const int32_t narrow = count(plan.items[Form::kNarrow]);
  const int32_t wide = count(plan.items[Form::kWide]);
  const int32_t wide_rows = count(plan.split_rows[Form::kWide]);
  const StepLayout layout(plan.rows(), wide_rows, {narrow, wide}, count(plan.tables));
  const StepHeader header = {.narrow_items = narrow,
                             .split_rows = {count(plan.split_rows[Form::kNarrow]), wide_rows},
                             .tables = static_cast<int32_t>(layout.tables / sizeof(int32_t))};
  upload.resize(layout.bytes);
  Place<StepHeader>({&header, 1}, 0, upload);
  Place<Destination>(plan.destinations, layout.destinations, upload);
  for (const Form form : kForms) {
    Place<SplitRow>(plan.split_rows[form], layout.split_rows[form], upload);
    Place<WorkItem>(plan.items[form], layout.items[form], upload);
  }
  Place<int32_t>(plan.tables, layout.tables, upload);
  return layout;
}

}  // namespace weft::cuda::attention
