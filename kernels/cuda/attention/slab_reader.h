// Streams a latent head's slabs through shared memory, as f16.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/attention/latent_layout.h"
#include "kernels/cuda/device/ring.h"

namespace weft::cuda::attention {

// Every thread of the block makes every call. Slabs are counted from their sequence's start.
template <Path kPath, int kHeadSize, bool kQuantized, int kWarps>
class SlabReader {
  static constexpr bool kHopper = kPath == Path::kHopper;
  static constexpr int kStages = kHopper ? 5 : 2;
  static constexpr int kAhead = kHopper ? 3 : 1;
  static constexpr int kStageBytes =
      SlabBytes(kHeadSize, kQuantized ? KvType::kQ8_0 : KvType::kF16);
  static constexpr int kExpandedBytes = kQuantized ? SlabBytes(kHeadSize) : 0;
  static_assert(!kQuantized || !kHopper);
  static_assert(kStageBytes % (16 * kWarps) == 0 &&
                SlabBytes(kHeadSize, KvType::kQ4_0) % (16 * kWarps) == 0);
  using Stages = Ring<kPath, kStages, kAhead>;

 public:
  // At the start of shared memory.
  struct Memory {
    std::byte slabs[kExpandedBytes + kStages * kStageBytes];
    typename Stages::Barriers barriers;
  };

  WEFT_DEVICE SlabReader(Memory& memory, const AttendArguments& a)
      : memory_(memory), ring_(memory.barriers, kWarps), a_(a) {}

  // Begins a run of at least one slab, once the last is used up. It waits for the previous kernel.
  WEFT_DEVICE void Open(const int32_t* table, int first, int end) {
    table_ = table;
    next_ = first;
    end_ = end;
    next_page_ = table[first / kPageSlabs];
    WaitForPreviousKernel();
    WEFT_NO_UNROLL
    for (int i = 0; i < kAhead; ++i) Request(released_ + i);
  }

  // Returns the shared address of the run's next slab.
  WEFT_DEVICE uint32_t Await() {
    ring_.Await(released_);
    Request(released_ + kAhead);
    if constexpr (kQuantized) Expand(StageOf(released_));
    return SharedAddress(kQuantized ? memory_.slabs : StageOf(released_));
  }

  WEFT_DEVICE void Release() {
    if constexpr (kHopper) FenceAsyncProxy();
    ring_.Release(released_++);
  }

 private:
  WEFT_DEVICE std::byte* StageOf(uint32_t turn) const {
    return memory_.slabs + kExpandedBytes + turn % kStages * kStageBytes;
  }

  WEFT_DEVICE void Request(uint32_t turn) {
    if (next_ >= end_) return ring_.Skip();
    const int bytes = kQuantized ? SlabBytes(kHeadSize, a_.type) : kStageBytes;
    const int share = Warp() * (bytes / kWarps);
    const std::byte* slab =
        a_.cache + (int64_t{next_page_} * kPageSlabs + next_ % kPageSlabs) * bytes;
    const Piece pieces[] = {{StageOf(turn) + share, slab + share, bytes / kWarps}};
    ring_.Request(turn, pieces);
    // This is done a turn early, so that nothing waits for the load.
    if (++next_ < end_) next_page_ = table_[next_ / kPageSlabs];
  }

  WEFT_DEVICE void Expand(const std::byte* slab) {
    constexpr int kPieces = kHeadSize / 8;
    WEFT_NO_UNROLL
    for (uint32_t i = ThreadIndex(); i < kSlabKeys * kPieces; i += kWarps * kWarpLanes) {
      const int offset = OffsetInSlab(kHeadSize, i / kPieces, i % kPieces);
      *reinterpret_cast<Words<4>*>(memory_.slabs + offset) = ExpandPiece(
          a_.type, slab, i, slab + SlabScaleOffset(a_.type, kHeadSize, i / kBlockPieces));
    }
    SyncBlock();
  }

  Memory& memory_;
  Stages ring_;
  const AttendArguments& a_;
  uint32_t released_ = 0;  // In all runs.

  // Of this run:
  const int32_t* table_ = nullptr;
  uint32_t next_ = 0;  // The slab to request next.
  uint32_t end_ = 0;
  int next_page_ = 0;
};

}  // namespace weft::cuda::attention
