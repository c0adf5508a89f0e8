// A lane's part of the softmax over the splits that its block has finished.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention/query_tile.h"

namespace weft::cuda::attention {

template <typename Tiling>
class Totals {
 public:
  static constexpr int kSums = kLaneQueries * Tiling::kSliceSize / kQueryLanes;

  // In shared memory. Each thread touches only its own.
  struct Memory {
    Floats<4> sums[Tiling::kTotalsAreShared ? kSums / 4 * Tiling::kThreads : 1];
  };

  WEFT_DEVICE explicit Totals(Memory& memory) : memory_(memory) {
    if (Tiling::kSlices > 1) {
      first_element_ = Uniform(Warp()) / Tiling::kWarpsInSlice * Tiling::kSliceSize;
    }
    WEFT_UNROLL
    for (int i = 0; i < kSums; i += 4) From(i) = {};
  }

  // Of the warp's slice.
  WEFT_DEVICE int first_element() const { return first_element_; }

  // The denominators are this lane's quarters.
  WEFT_DEVICE void Add(const Normalizer (&split)[kLaneQueries], const float (&sums)[kSums]) {
    const auto merge = [&](int q) {
      return Merge(normalizers_[q],
                   {split[q].maximum, ReduceLanes<kQueryLanes>(split[q].denominator, Sum())});
    };
    const Merge merges[] = {merge(0), merge(1)};
    WEFT_UNROLL
    for (int i = 0; i < kSums; i += 4) {
      Floats<4> four = From(i);
      WEFT_UNROLL
      for (int j = 0; j < 4; ++j) four.at[j] = merges[QueryOfSum(j)](four.at[j], sums[i + j]);
      From(i) = four;
    }
  }

  // Writes the item's outputs, or its partial results.
  WEFT_DEVICE void Write(const AttendArguments& a, const WorkItem& item, int kv_head) {
    const bool whole = item.partial == kNoPartial;
    WEFT_UNROLL
    for (int q = 0; q < kLaneQueries; ++q) {
      const Query query = LocateQuery<Tiling>(a.heads, item, kv_head, q);
      if (!query.real) continue;
      const int64_t row = (whole ? item.first_row : item.partial) + query.row;
      const int64_t index = row * a.heads.queries + query.head;
      const int element = first_element_ + FirstColumn();
      float* to = (whole ? a.output : a.partials.sums) + index * Tiling::kHeadSize + element;
      const float factor = whole ? OutputFactor(normalizers_[q], a.sinks, query.head) : 1;
      WEFT_UNROLL
      for (int i = 0; i < kSums; i += 4) {
        *reinterpret_cast<Floats<2>*>(to + ColumnOfSum(i)) = {
            Output(From(i).at[2 * q], factor), Output(From(i).at[2 * q + 1], factor)};
      }
      if (!whole && element == 0) {
        a.partials.normalizers[index] = {normalizers_[q].maximum, normalizers_[q].denominator};
      }
    }
  }

 private:
  // Sums i to i + 3.
  WEFT_DEVICE Floats<4>& From(int i) {
    if constexpr (Tiling::kTotalsAreShared) {
      return memory_.sums[i / 4 * Tiling::kThreads + ThreadIndex()];
    } else {
      return sums_[i / 4];
    }
  }

  Memory& memory_;
  int first_element_ = 0;
  Floats<4> sums_[Tiling::kTotalsAreShared ? 1 : kSums / 4];
  Normalizer normalizers_[kLaneQueries];
};

}  // namespace weft::cuda::attention
