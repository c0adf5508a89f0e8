// Attention of a tile of queries over one split of the cache, a page at a time.
//
// Pages and splits sit at absolute positions, and a row's arithmetic involves only the keys that it
// may see. So a row has the same bits in any tile, and whatever lies beyond it is harmless.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/simd/expand_tile.h"
#include "kernels/cpu/simd/gemm.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/math.h"
#include "kernels/cpu/simd/transpose.h"

namespace weft::cpu::WEFT_ISA {
namespace {

constexpr float kMinusInfinity = -__builtin_inff();

int32_t PageOf(const QueryTile& tile, int row, int64_t position) {
  const int64_t sequence = tile.siblings ? (tile.first_row + row) / tile.group : 0;
  return tile.sequences[sequence].pages[position / kPageTokens];
}

// How many heads a tile's row comes after row 0, in the queries and the output.
int64_t HeadsBefore(const QueryTile& tile, int row) {
  const int64_t index = tile.first_row + row;
  return index / tile.group * (tile.token_stride / tile.head.size) + index % tile.group;
}

int64_t PositionOf(const QueryTile& tile, int row) {
  return tile.first_position + (tile.siblings ? 0 : (tile.first_row + row) / tile.group);
}

// The first position that a row sees.
int64_t WindowStart(const QueryTile& tile, int row) {
  const int window = tile.scores.window;
  return window == 0 ? 0 : std::max<int64_t>(PositionOf(tile, row) + 1 - window, 0);
}

// The first row at or after `position`, or the number of rows.
int FirstRowFrom(const QueryTile& tile, int64_t position) {
  if (tile.siblings) return position <= tile.first_position ? 0 : tile.rows;
  const int64_t row = (position - tile.first_position) * tile.group - tile.first_row;
  return static_cast<int>(std::clamp<int64_t>(row, 0, tile.rows));
}

// How many lanes of the vector at element `i` are inside a head.
WEFT_INLINE int Left(int size, int i) {
  return kLanes <= kHeadSizeMultiple || size - i >= kLanes ? kLanes : kHeadSizeMultiple;
}

// Of a tile's rows, or of a page's keys.
struct Range {
  int first;
  int end;
};

// The rows that see any of the `keys` positions from `start` on.
Range RowsSeeing(const QueryTile& tile, int64_t start, int keys) {
  const int window = tile.scores.window;
  return {FirstRowFrom(tile, start),
          window == 0 ? tile.rows : FirstRowFrom(tile, start + keys - 1 + window)};
}

// Turns a row's dot products into scores, and returns their maximum in every lane.
WEFT_INLINE Floats Score(const AttentionScores& rule, Range keys, float* scores) {
  const float scale = rule.scale;
  const float cap = rule.soft_cap;
  Floats largest = Broadcast(kMinusInfinity);
  WEFT_UNROLL
  for (int i = 0; i < kPageTokens; i += kLanes) {
    if (i >= keys.end) break;
    const Floats dot = LoadFloats(scores + i);
    // dot * 0 makes an infinity NaN, which neither the cap nor the exponential can hide.
    Floats score = Fma(dot, Broadcast(scale), dot * 0);
    if (cap != 0) score = cap * Tanh(score / cap);
    if (i < keys.first || keys.end - i < kLanes) {
      const Ints key = FromLanes<Ints>([](int lane) { return lane; }) + i;
      const Ints seen = (key >= keys.first) & (key < keys.end);
      score = seen ? score : Broadcast(kMinusInfinity);
    }
    largest = Max(score, largest);
    Store(score, scores + i);
  }
  return MaxOfLanes(largest);
}

// Turns scores into weights, and adds them to `earlier` times `factor`.
WEFT_INLINE SumInParts Weigh(float maximum, int keys, float* scores, SumInParts earlier,
                             Floats factor) {
  SumInParts total;
  WEFT_UNROLL
  for (int i = 0; i < kStrips; ++i) total.strips[i] = earlier.strips[i] * factor;
  WEFT_UNROLL
  for (int i = 0; i < kPageTokens; i += kLanes) {
    if (i >= keys) break;
    const Floats weight = Exp(LoadFloats(scores + i) - maximum);
    total.Parts(i) += weight;
    Store(weight, scores + i);
  }
  return total;
}

// One step of the online softmax for some rows, each over the keys in `keys_seen(row)`: it
// raises a row's maximum, scales its earlier sums to match, and leaves weights in place of the dot
// products, which start with those of `rows.first`. Each phase covers all rows, so that their long
// chains of dependencies overlap.
template <typename KeysSeen>
void SoftmaxStep(const QueryTile& tile, Range rows, KeysSeen keys_seen, AttentionScratch& scratch,
                 SumInParts* totals, PartialAttention& partial) {
  const int size = tile.head.value_size();
  float decay[kTileRows] = {};
  for (int row = rows.first; row < rows.end; ++row) {
    const float earlier = partial.maximum[row];
    float* scores = scratch.scores[row - rows.first];
    partial.maximum[row] = Max(Score(tile.scores, keys_seen(row), scores)[0], earlier);
    decay[row - rows.first] = earlier - partial.maximum[row];
  }
  for (int i = 0; i < rows.end - rows.first; i += kLanes)
    Store(Exp(LoadFloats(decay + i)), decay + i);
  for (int row = rows.first; row < rows.end; ++row) {
    const Floats factor = Broadcast(decay[row - rows.first]);
    float* values = partial.values + row * size;
    for (int i = 0; i < size; i += kLanes) {
      StoreUpTo(Left(size, i), LoadUpTo(Left(size, i), values + i) * factor, values + i);
    }
    totals[row] = Weigh(partial.maximum[row], keys_seen(row).end, scratch.scores[row - rows.first],
                        totals[row], factor);
  }
}

struct Page {
  int64_t start;  // Its first position.
  const Float16* keys;
  const Float16* values;
  const Float16* next;  // The following page, as it is stored.
};

template <KvType kType>
void Expand(const CachedHead& head, int32_t id, int slots, AttentionScratch& scratch) {
  ExpandKeys<kType>(head.Keys(id), head.size, slots, scratch.keys);
  if (head.latent_size == 0) ExpandValues<kType>(head.Values(id), head.size, slots, scratch.values);
}

// The page that `row` has from `start` on.
Page Read(const QueryTile& tile, int row, int64_t start, AttentionScratch& scratch) {
  ++scratch.pages_read;
  const CachedHead& head = tile.head;
  const int64_t last_position = PositionOf(tile, tile.rows - 1);
  const int32_t id = PageOf(tile, row, start);
  const auto* next = reinterpret_cast<const Float16*>(
      head.Keys(PageOf(tile, row, std::min(start + kPageTokens, last_position))));
  const auto slots = static_cast<int>(std::min<int64_t>(kPageTokens, last_position - start + 1));
  Page page = {start, scratch.keys, scratch.values, next};
  if (head.type == KvType::kF16) {
    page.keys = reinterpret_cast<const Float16*>(head.Keys(id));
    if (head.latent_size == 0) page.values = reinterpret_cast<const Float16*>(head.Values(id));
  } else {
    (head.type == KvType::kQ8_0 ? Expand<KvType::kQ8_0> : Expand<KvType::kQ4_0>)(head, id, slots,
                                                                                 scratch);
  }
  if (head.latent_size > 0) {
    Transpose(page.keys + (head.size - head.latent_size) * kPageTokens, head.latent_size, slots,
              scratch.values);
  }
  return page;
}

// For up to kTileRows rows, which all see some of the page. Reading its keys prefetches its values,
// and reading those prefetches the next page.
void AttendPage(const QueryTile& tile, Range rows, const Page& page, AttentionScratch& scratch,
                SumInParts* totals, PartialAttention& partial) {
  const int size = tile.head.value_size();
  const int64_t start = page.start;
  const auto [first, end] = rows;
  const auto keys_seen = [&](int row) {
    return Range{
        static_cast<int>(std::max<int64_t>(WindowStart(tile, row) - start, 0)),
        static_cast<int>(std::min<int64_t>(kPageTokens, PositionOf(tile, row) - start + 1))};
  };
  const auto add_values = [&](int row, int count, int first_key, int end_key) {
    Gemm<Float16>{.a = {&scratch.scores[row - rows.first][first_key], kPageTokens},
                  .b = {page.values + first_key * size, size},
                  .c = {partial.values + row * size, size},
                  .rows = count,
                  .width = size,
                  .depth = end_key - first_key,
                  .accumulate = true,
                  .lookahead = page.next - page.values}
        .Run();
  };

  Gemm<Float16>{.a = {scratch.queries + first * tile.head.size, tile.head.size},
                .b = {page.keys, kPageTokens},
                .c = {scratch.scores[0], kPageTokens},
                .rows = end - first,
                .width = (keys_seen(end - 1).end + kLanes - 1) / kLanes * kLanes,
                .depth = tile.head.size,
                .lookahead = page.values - page.keys}
      .Run();
  // How many of the page's first keys all these rows see.
  const int common = keys_seen(end - 1).first == 0 ? keys_seen(first).end : 0;
  if (common == kPageTokens) {
    SoftmaxStep(
        tile, rows,
        [](int) {
          return Range{0, kPageTokens};
        },
        scratch, totals, partial);
    return add_values(first, end - first, 0, kPageTokens);
  }
  SoftmaxStep(tile, rows, keys_seen, scratch, totals, partial);
  // A weight of zero would not mask a NaN, so each token goes on alone from the keys that all see.
  add_values(first, end - first, 0, common);
  for (int row = std::max(first, FirstRowFrom(tile, start + common)), next; row < end; row = next) {
    next = std::min(end, FirstRowFrom(tile, PositionOf(tile, row) + 1));
    add_values(row, next - row, std::max(common, keys_seen(row).first), keys_seen(row).end);
  }
}

// Neighbours that have the same page at `start` read it together.
void AttendPages(const QueryTile& tile, int64_t start, AttentionScratch& scratch,
                 SumInParts* totals, PartialAttention& partial) {
  const Range rows = RowsSeeing(tile, start, kPageTokens);
  for (int first = rows.first, end; first < rows.end; first = end) {
    end = tile.siblings ? first + 1 : rows.end;
    while (end < rows.end && PageOf(tile, end, start) == PageOf(tile, first, start)) ++end;
    const Page page = Read(tile, first, start, scratch);
    for (int row = first; row < end; row += kTileRows) {
      AttendPage(tile, {row, std::min(row + kTileRows, end)}, page, scratch, totals, partial);
    }
  }
}

}  // namespace

void Cache(const float* key, const float* value, int32_t page, int slot, const CachedHead& head) {
  Float16* keys = reinterpret_cast<Float16*>(head.Keys(page)) + slot;
  Float16* values = reinterpret_cast<Float16*>(head.Values(page)) + slot * head.size;
  for (int i = 0; i < head.size; i += kLanes) {
    const int count = Left(head.size, i);
    const Halves rounded = ToFloat16(LoadUpTo(count, key + i));
    for (int lane = 0; lane < count; ++lane) keys[(i + lane) * kPageTokens].bits = rounded[lane];
    if (value != nullptr) StoreUpTo(count, ToFloat16(LoadUpTo(count, value + i)), values + i);
  }
}

void Attend(const QueryTile& tile, int64_t split, AttentionScratch& scratch,
            PartialAttention& partial) {
  const int size = tile.head.size;
  const int value_size = tile.head.value_size();
  const int64_t start = split * kSplitKeys;
  const int64_t end = std::min(start + kSplitKeys, PositionOf(tile, tile.rows - 1) + 1);
  const Range rows = split == 0 ? Range{0, tile.rows} : RowsSeeing(tile, start, kSplitKeys);
  SumInParts totals[kMostSiblingRows];
  for (int row = rows.first; row < rows.end; ++row) {
    std::memcpy(scratch.queries + row * size, tile.queries + HeadsBefore(tile, row) * size,
                size * sizeof(float));
    std::memset(partial.values + row * value_size, 0, value_size * sizeof(float));
    partial.maximum[row] = kMinusInfinity;
    totals[row] = {};
  }
  const int64_t first_page = std::max(start, WindowStart(tile, 0) / kPageTokens * kPageTokens);
  for (int64_t page = first_page; page < end; page += kPageTokens) {
    AttendPages(tile, page, scratch, totals, partial);
  }
  for (int row = rows.first; row < rows.end; ++row) partial.total[row] = totals[row].Total();
}

void Merge(const QueryTile& tile, int64_t split, const PartialAttention& partial,
           PartialAttention& merged) {
  const int size = tile.head.value_size();
  const Range rows = RowsSeeing(tile, split * kSplitKeys, kSplitKeys);
  for (int row = rows.first; row < rows.end; ++row) {
    const float maximum = std::max(merged.maximum[row], partial.maximum[row]);
    const Floats earlier = Exp(Broadcast(merged.maximum[row] - maximum));
    const Floats later = Exp(Broadcast(partial.maximum[row] - maximum));
    merged.maximum[row] = maximum;
    merged.total[row] = merged.total[row] * earlier[0] + partial.total[row] * later[0];
    for (int i = 0; i < size; i += kLanes) {
      const int count = Left(size, i);
      float* sum = merged.values + row * size + i;
      const Floats added = LoadUpTo(count, partial.values + row * size + i) * later;
      StoreUpTo(count, LoadUpTo(count, sum) * earlier + added, sum);
    }
  }
}

void Normalize(const QueryTile& tile, const PartialAttention& merged) {
  const int size = tile.head.value_size();
  for (int row = 0; row < tile.rows; ++row) {
    float total = merged.total[row];
    if (const float* sinks = tile.scores.sinks) {
      const float excess = sinks[(tile.first_row + row) % tile.group] - merged.maximum[row];
      total += Exp(Broadcast(excess > kLargestExponent ? kLargestExponent : excess))[0];
    }
    float* output = tile.output + HeadsBefore(tile, row) * size;
    for (int i = 0; i < size; i += kLanes) {
      const Floats sum = LoadUpTo(Left(size, i), merged.values + row * size + i);
      StoreUpTo(Left(size, i), sum / total, output + i);
    }
  }
}

}  // namespace weft::cpu::WEFT_ISA
