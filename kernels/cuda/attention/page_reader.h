// Streams a KV head's pages through shared memory, and multiplies by each tile as it arrives.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/attention/page_layout.h"
#include "kernels/cuda/attention/quantized_tile.h"
#include "kernels/cuda/attention/tile_product.h"
#include "kernels/cuda/attention/tiling.h"
#include "kernels/cuda/device/ring.h"

namespace weft::cuda::attention {

// Keys run one page ahead of values: the tiles of three pages come as K0 K1 V0 K2 V1 V2. Every
// thread of the block makes every call, and finishes products in the order that it started them.
template <typename Tiling>
class PageReader {
  static constexpr int kStageBytes =
      TileBytes(Tiling::kHeadSize, Tiling::kQuantized ? KvType::kQ8_0 : KvType::kF16);
  // A quantized tile is expanded to f16, before the stages, between two barriers.
  static constexpr int kExpandedBytes = Tiling::kQuantized ? TileBytes(Tiling::kHeadSize) : 0;
  static_assert(!Tiling::kQuantized || !Tiling::kHopper);
  static constexpr bool kSlotsAreRows = SlotsAreRows(Tiling::kHeadSize);
  // A bulk copy costs the same instructions whatever its size, so there the warps take turns.
  static constexpr int kTurns = Tiling::kHopper ? Tiling::kWarps : 1;
  static constexpr int kShares = Tiling::kWarps / kTurns;
  static_assert(TileBytes(Tiling::kHeadSize) % 1024 == 0 && kStageBytes % (16 * kShares) == 0 &&
                (!Tiling::kQuantized ||
                 TileBytes(Tiling::kHeadSize, KvType::kQ4_0) % (16 * kShares) == 0));
  using Stages = Ring<Tiling::kPath, Tiling::kStages, Tiling::kAhead>;

 public:
  // At the start of shared memory.
  struct Memory {
    std::byte tiles[kExpandedBytes + Tiling::kStages * kStageBytes];
    typename Stages::Barriers barriers;
  };

  WEFT_DEVICE PageReader(Memory& memory, const std::byte* cache, KvType type, int kv_heads)
      : memory_(memory),
        ring_(memory.barriers, Tiling::kWarps, kShares),
        cache_(cache),
        type_(type),
        kv_heads_(kv_heads) {}

  // Begins a run of at least one page, once the last is used up. It waits for the previous kernel.
  // Tiles are numbered across runs, so the ring protects those that slower warps are still reading.
  WEFT_DEVICE void Open(const int32_t* pages, int count, int kv_head) {
    pages_ = pages;
    kv_head_ = kv_head;
    first_ = started_;
    last_ = 2 * count - 1;
    next_ = kTurns == 1 ? 0 : Uniform(Warp());
    LookUpNextPage();
    WaitForPreviousKernel();
    WEFT_NO_UNROLL
    while (NextIsDue()) RequestIfDue();
  }

  // In place of all the run's products, for a warp that has no queries.
  WEFT_DEVICE void PassRun() {
    WEFT_NO_UNROLL
    while (started_ - first_ <= last_) {
      const uint32_t tile = started_++;
      ring_.Await(tile);
      ring_.Release(tile);
      RequestIfDue();
    }
  }

  template <int kSums, int kSteps>
  WEFT_DEVICE void StartScores(float (&scores)[kSums], const Words<4> (&queries)[kSteps]) {
    Start<!kSlotsAreRows>(scores, queries, 0, false);
  }

  template <int kSums, int kSteps>
  WEFT_DEVICE void StartValues(float (&sums)[kSums], const Words<4> (&weights)[kSteps],
                               int first_element, bool accumulate) {
    Start<kSlotsAreRows>(sums, weights, first_element, accumulate);
  }

  // Waits for the product that writes `sums`, after which kLater others have been started.
  template <int kLater, int kSums>
  WEFT_DEVICE void Finish(float (&sums)[kSums]) {
    if constexpr (Tiling::kWgmma) {
      // The warp would be idle here. The branch also keeps the assembler from moving the wait up,
      // above the work that was meant to overlap the product.
      if (kLater == 0) RequestIfDue();
      WgmmaWait<kLater>();
      Pin(sums);
      ring_.Release(started_ - 1 - kLater);
    }
  }

 private:
  template <bool kDepthIsDown, int kSums, int kSteps>
  WEFT_DEVICE void Start(float (&sums)[kSums], const Words<4> (&a)[kSteps], int first_column,
                         bool accumulate) {
    const uint32_t tile = started_++;
    const SharedTile<kDepthIsDown> b = {
        SharedAddress(Tiling::kQuantized ? memory_.tiles : StageOf(tile)), first_column};
    ring_.Await(tile);
    if constexpr (Tiling::kWgmma) {
      StartInWarpgroup(sums, a, b, accumulate);
    } else if constexpr (Tiling::kHopper) {
      const bool due = kTurns == 1 || NextIsDue();
      if (due) RequestNext();
      MultiplyInWarp(sums, a, b, accumulate);
      // A release does not wait for loads in flight, and a bulk copy could overtake them. The fence
      // waits for every load, so the look-up comes after it.
      FenceAsyncProxy();
      ring_.Release(tile);
      if (due) LookUpNextPage();
    } else {
      RequestNext();
      LookUpNextPage();
      if constexpr (Tiling::kQuantized) {
        ExpandTile<Tiling::kHeadSize, Tiling::kThreads>(type_, StageOf(tile), memory_.tiles);
        SyncBlock();
      }
      MultiplyInWarp(sums, a, b, accumulate);
      ring_.Release(tile);
    }
  }

  struct Tile {
    uint32_t page;  // Counted in the run.
    bool values;
  };

  // K0, then K1 V0, K2 V1 and so on, and then the last page's values.
  WEFT_DEVICE Tile TileAt(uint32_t n) const {
    const uint32_t pair = (n + 1) / 2;
    const bool values = n == last_ || (n > 0 && n % 2 == 0);
    return {values ? pair - 1 : pair, values};
  }

  WEFT_DEVICE bool NextIsDue() const { return first_ + next_ < started_ + Tiling::kAhead; }

  // This is done a turn early, so that nothing waits for the load.
  WEFT_DEVICE void LookUpNextPage() {
    if (next_ <= last_) next_page_ = pages_[TileAt(next_).page];
  }

  WEFT_DEVICE void RequestIfDue() {
    if (!NextIsDue()) return;
    RequestNext();
    LookUpNextPage();
  }

  WEFT_DEVICE void RequestNext() {
    if (next_ <= last_) {
      const int bytes = Tiling::kQuantized ? TileBytes(Tiling::kHeadSize, type_) : kStageBytes;
      const int share = kShares == 1 ? 0 : Warp() * (bytes / kShares);
      const std::byte* tile = cache_ + KeysOffset(next_page_, kv_head_, kv_heads_, bytes) +
                              (TileAt(next_).values ? bytes : 0);
      const Piece pieces[] = {{StageOf(first_ + next_) + share, tile + share, bytes / kShares}};
      ring_.Request(first_ + next_, pieces);
    } else {
      ring_.Skip();
    }
    next_ += kTurns;
  }

  WEFT_DEVICE std::byte* StageOf(uint32_t tile) const {
    return memory_.tiles + kExpandedBytes + tile % Tiling::kStages * kStageBytes;
  }

  Memory& memory_;
  Stages ring_;
  const std::byte* cache_;
  KvType type_;
  int kv_heads_;
  uint32_t started_ = 0;  // Products, and so tiles, in all runs.

  // Of this run:
  const int32_t* pages_ = nullptr;
  int kv_head_ = 0;
  uint32_t first_ = 0;  // Its first tile among all, from which the next two count.
  uint32_t last_ = 0;
  uint32_t next_ = 0;  // The one that this warp requests next.
  int next_page_ = 0;
};

}  // namespace weft::cuda::attention
