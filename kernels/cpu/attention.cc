#include "kernels/cpu/attention.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/units.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/quantized_tile.h"

namespace weft::cpu {
namespace {

// A tile is divided into splits if it is more than 1 / kSharesPerThread of a thread's work, so such
// a sequence has fewer than this many tiles for each thread.
constexpr int kSharesPerThread = 2;
constexpr int kPartialsPerThread = 8;

CachedHead HeadOf(const KvCache& cache, int64_t kv_head) {
  const int tile_bytes = kPageTokens * KvBytes(cache.type, cache.head_size);
  return {cache.data + kv_head * 2 * tile_bytes,
          cache.page_bytes(),
          tile_bytes,
          cache.head_size,
          cache.type,
          cache.latent_size};
}

// The functions below take the sequences that attend together, of which there is mostly one.

int64_t Length(Batch siblings) { return siblings[0].first_position + siblings[0].rows; }
int64_t TokenCount(Batch siblings) { return std::ssize(siblings) * siblings[0].rows; }

template <typename Action>
void ForEachSiblings(Batch batch, Action action) {
  while (!batch.empty()) {
    const Batch siblings = FirstSiblings(batch);
    action(siblings);
    batch = batch.subspan(siblings.size());
  }
}

int64_t SplitCount(const QueryTile& tile) {
  const int64_t later = tile.siblings ? 0 : (tile.first_row + tile.rows - 1) / tile.group;
  return (tile.first_position + later) / kSplitKeys + 1;
}

}  // namespace

// Cuts queries into tiles.
class PagedAttention::Tiles {
 public:
  Tiles(ConstMatrix queries, const KvCache& cache, const AttentionScores& scores, Matrix output)
      : queries_(queries),
        cache_(cache),
        scores_(scores),
        output_(output),
        group_(static_cast<int>(queries.columns / cache.head_size / cache.kv_heads)) {}

  int64_t Count(Batch siblings) const { return cache_.kv_heads * PerHead(siblings); }

  // The first position that any of their rows sees.
  int64_t Start(Batch siblings) const {
    const int window = scores_.window;
    return window == 0 ? 0 : std::max<int64_t>(siblings[0].first_position + 1 - window, 0);
  }

  // Of all their tiles, in rows times keys.
  int64_t Cost(Batch siblings) const {
    return TokenCount(siblings) * group_ * cache_.kv_heads * (Length(siblings) - Start(siblings));
  }

  // A head's latest tiles come first, because they take longest.
  QueryTile Get(Batch siblings, int64_t index) const {
    const int64_t per_head = PerHead(siblings);
    const int64_t kv_head = index / per_head;
    const int64_t first_row = (per_head - 1 - index % per_head) * TileRows(siblings);
    const int64_t head = kv_head * group_;
    AttentionScores scores = scores_;
    if (scores.sinks != nullptr) scores.sinks += head;
    return {.head = HeadOf(cache_, kv_head),
            .sequences = siblings.data(),
            .siblings = siblings.size() > 1,
            .queries = queries_.Row(siblings[0].first_row) + head * cache_.head_size,
            .output = output_.Row(siblings[0].first_row) + head * cache_.value_size(),
            .token_stride = queries_.columns,
            .first_position = siblings[0].first_position,
            .group = group_,
            .first_row = first_row,
            .rows = static_cast<int>(
                std::min(TileRows(siblings), TokenCount(siblings) * group_ - first_row)),
            .scores = scores};
  }

 private:
  int64_t TileRows(Batch siblings) const {
    return std::min(siblings.size() == 1 ? kTileRows : kMostSiblingRows,
                    kMostTileElements / cache_.head_size);
  }

  int64_t PerHead(Batch siblings) const {
    return DivideRoundingUp(TokenCount(siblings) * group_, TileRows(siblings));
  }

  ConstMatrix queries_;
  KvCache cache_;
  AttentionScores scores_;
  Matrix output_;
  int group_;
};

absl::StatusOr<int64_t> PagedAttention::ReserveWorkspace(const WorkspaceShape& shape) {
  if (shape.heads == 0) return 0;
  if ((shape.head_size | shape.latent_size) % kHeadSizeMultiple != 0 ||
      shape.head_size > kMaxHeadSize) {
    return Unimplemented(
        "no CPU attention kernel for head size {}: it takes multiples of {} up to {}",
        shape.head_size, kHeadSizeMultiple, kMaxHeadSize);
  }
  const size_t threads = pool_.threads();
  const size_t partials = (kSharesPerThread + kPartialsPerThread) * threads;
  const auto bytes = static_cast<int64_t>(threads * sizeof(AttentionScratch) +
                                          partials * sizeof(PartialAttention));
  WEFT_ASSIGN_OR_RETURN(workspace_, MapMemory(bytes));
  scratch_ = {reinterpret_cast<AttentionScratch*>(workspace_.get()), threads};
  merged_ = {reinterpret_cast<PartialAttention*>(scratch_.data() + threads),
             kSharesPerThread * threads};
  partials_ = {merged_.data() + merged_.size(), kPartialsPerThread * threads};
  return bytes;
}

void PagedAttention::RopeAndStore(Batch batch, const Rope& rope, Matrix queries, Matrix keys,
                                  ConstMatrix values, const KvCache& cache) {
  const int64_t group = queries.columns / keys.columns;
  const int64_t size = cache.head_size;
  const int64_t pairs = rope.angles.columns / 2;
  const auto store = [&](const SequenceRows& sequence, int64_t row, int64_t kv_head) {
    const float* angles = rope.angles.Row(row);
    for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      kernels_.rotate(rope.pairing, angles, pairs, queries.Row(row) + head * size);
    }
    float* key = keys.Row(row) + kv_head * size;
    kernels_.rotate(rope.pairing, angles, pairs, key);
    const float* value = cache.latent_size > 0 ? nullptr : values.Row(row) + kv_head * size;
    const int64_t position = sequence.first_position + row - sequence.first_row;
    const int32_t page = sequence.pages[position / kPageTokens];
    const auto slot = static_cast<int>(position % kPageTokens);
    const CachedHead head = HeadOf(cache, kv_head);
    if (cache.type == KvType::kF16) return kernels_.cache(key, value, page, slot, head);
    QuantizeIntoTile(cache.type, TileOf::kKeys, key, head.size, slot, head.Keys(page));
    if (value == nullptr) return;
    QuantizeIntoTile(cache.type, TileOf::kValues, value, head.size, slot, head.Values(page));
  };
  // Neighbouring positions' keys share cache lines, so the threads take heads and not rows.
  const int64_t head_cost = queries.rows * size * (group + 4) / 2;
  ParallelRanges(pool_, cache.kv_heads, head_cost, [&](int64_t begin, int64_t end) {
    for (int64_t kv_head = begin; kv_head < end; ++kv_head) {
      for (const SequenceRows& sequence : batch) {
        for (int64_t i = 0; i < sequence.rows; ++i) {
          store(sequence, sequence.first_row + i, kv_head);
        }
      }
    }
  });
}

void PagedAttention::Attend(Batch batch, ConstMatrix queries, const KvCache& cache,
                            const AttentionScores& scores, Matrix output) {
  const Tiles tiles(queries, cache, scores, output);
  int64_t cost = 0;
  ForEachSiblings(batch, [&](Batch siblings) { cost += tiles.Cost(siblings); });
  const auto is_lopsided = [&](Batch siblings) {
    return pool_.threads() > 1 && Length(siblings) - tiles.Start(siblings) > kSplitKeys &&
           tiles.Cost(siblings) * std::ssize(merged_) > cost * tiles.Count(siblings);
  };

  int64_t tasks = 0;
  ForEachSiblings(batch, [&](Batch siblings) {
    if (is_lopsided(siblings)) {
      AttendBySplits(tiles, siblings);
    } else {
      tasks += tiles.Count(siblings);
    }
  });
  pool_.ParallelFor(tasks, [&](int64_t task, int thread) {
    for (Batch rest = batch, siblings;; rest = rest.subspan(siblings.size())) {
      siblings = FirstSiblings(rest);
      if (is_lopsided(siblings)) continue;
      if (task < tiles.Count(siblings)) return AttendTile(tiles.Get(siblings, task), thread);
      task -= tiles.Count(siblings);
    }
  });

  pages_read_ = 0;
  for (AttentionScratch& scratch : scratch_) pages_read_ += std::exchange(scratch.pages_read, 0);
  pages_read_ /= cache.kv_heads;
}

void PagedAttention::AttendTile(const QueryTile& tile, int thread) {
  kernels_.attend(tile, 0, scratch_[thread], merged_[thread]);
  for (int64_t split = 1; split < SplitCount(tile); ++split) {
    kernels_.attend(tile, split, scratch_[thread], partials_[thread]);
    kernels_.merge(tile, split, partials_[thread], merged_[thread]);
  }
  kernels_.normalize(tile, merged_[thread]);
}

// Goes through the context in waves of as many splits as the workspace holds.
void PagedAttention::AttendBySplits(const Tiles& tiles, Batch siblings) {
  const int64_t count = tiles.Count(siblings);
  const int64_t splits = DivideRoundingUp(Length(siblings), kSplitKeys);
  const int64_t wave = std::ssize(partials_) / count;
  for (int64_t first = 0; first < splits; first += wave) {
    const int64_t end = std::min(splits, first + wave);
    if (first > 0 && end * kSplitKeys <= tiles.Start(siblings)) continue;
    const auto partial = [&](int64_t tile, int64_t split) -> PartialAttention& {
      return split == 0 ? merged_[tile] : partials_[(split - first) * count + tile];
    };
    pool_.ParallelFor((end - first) * count, [&](int64_t task, int thread) {
      const int64_t split = first + task / count;
      kernels_.attend(tiles.Get(siblings, task % count), split, scratch_[thread],
                      partial(task % count, split));
    });
    pool_.ParallelFor(count, [&](int64_t index, int) {
      const QueryTile tile = tiles.Get(siblings, index);
      for (int64_t split = std::max<int64_t>(first, 1); split < end; ++split) {
        kernels_.merge(tile, split, partial(index, split), merged_[index]);
      }
      if (end == splits) kernels_.normalize(tile, merged_[index]);
    });
  }
}

}  // namespace weft::cpu
