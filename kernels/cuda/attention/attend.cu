// The loop over pages, for both forms and both paths.

#include <iterator>

#include "kernels/cuda/attention/item_pages.h"
#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/attention/page_reader.h"
#include "kernels/cuda/attention/query_tile.h"
#include "kernels/cuda/attention/totals.h"

namespace weft::cuda::attention {
namespace {

template <typename Tiling>
struct BlockMemory {
  typename PageReader<Tiling>::Memory pages;
  typename Totals<Tiling>::Memory totals;
};

// Attention of a tile of queries over the pages that `reader` has open.
template <typename Tiling>
class PageLoop {
 public:
  WEFT_DEVICE PageLoop(const AttendArguments& a, const QueryTile<Tiling>& queries, Span positions,
                       PageReader<Tiling>& reader, Totals<Tiling>& totals)
      : a_(a), queries_(queries), positions_(positions), reader_(reader), totals_(totals) {}

  // While a page's scores become weights, the tensor cores add the values of the page before it.
  WEFT_DEVICE void Run(int first_page, int end_page) {
    Decay decay;
    reader_.StartScores(scores_, queries_.fragments());
    reader_.template Finish<0>(scores_);
    Weigh(first_page, decay);
    Round(scores_, weights_);
    WEFT_NO_UNROLL
    for (int page = first_page + 1; page < end_page; ++page) {
      reader_.StartScores(scores_, queries_.fragments());
      StartValues(page - 1);
      const bool begins_split = page % kSplitPages == 0;
      const Normalizer earlier[] = {split_[0], split_[1]};
      if (begins_split) split_[0] = split_[1] = {};
      reader_.template Finish<1>(scores_);
      Weigh(page, decay);
      reader_.template Finish<0>(sums_);
      if (begins_split) {
        CloseSplit(earlier);
      } else {
        WEFT_UNROLL
        for (int i = 0; i < kSums; ++i) sums_[i] *= decay[QueryOfSum(i)];
      }
      Round(scores_, weights_);
    }
    StartValues(end_page - 1);
    reader_.template Finish<0>(sums_);
    CloseSplit(split_);
  }

 private:
  static constexpr int kSums = Totals<Tiling>::kSums;
  using Decay = float[kLaneQueries];

  WEFT_DEVICE void StartValues(uint32_t page) {
    const bool accumulate = !Tiling::kWgmma || page % kSplitPages != 0;
    reader_.StartValues(sums_, weights_, totals_.first_element(), accumulate);
  }

  WEFT_DEVICE void CloseSplit(const Normalizer (&split)[kLaneQueries]) {
    totals_.Add(split, sums_);
    // Wgmma can ignore the old sums at no cost instead.
    if constexpr (!Tiling::kWgmma) {
      WEFT_UNROLL
      for (int i = 0; i < kSums; ++i) sums_[i] = 0;
    }
  }

  WEFT_DEVICE void Weigh(int page, Decay& decay) {
    const bool capped = a_.cap != 0;
    if (capped) queries_.Cap(scores_, a_.cap);
    const int first_key = page * kPageTokens;
    if (first_key + kPageTokens - 1 > positions_.first ||
        first_key < WindowStart(positions_.last, a_.window)) {
      queries_.Mask(scores_, page, a_.window);
    }
    WEFT_UNROLL
    for (int q = 0; q < kLaneQueries; ++q) decay[q] = queries_.Weigh(q, scores_, capped, split_[q]);
    // Or the compiler may put all this off until the values have been added.
    if constexpr (Tiling::kWgmma) Pin(scores_);
  }

  const AttendArguments& a_;
  const QueryTile<Tiling>& queries_;
  const Span positions_;
  PageReader<Tiling>& reader_;
  Totals<Tiling>& totals_;

  Scores scores_ = {};
  Weights weights_;
  // The softmax over this split so far.
  float sums_[kSums] = {};
  Normalizer split_[kLaneQueries];
};

template <typename Tiling>
WEFT_DEVICE void AttendItem(const AttendArguments& a, const WorkItem& listed, int kv_head,
                            PageReader<Tiling>& reader) {
  const WorkItem item = listed;
  const auto [positions, first_page, end_page] = FindPages(a, item, Tiling::kWide);
  if (first_page >= end_page) return;

  reader.Open(TableOf(a, item) + first_page, end_page - first_page, kv_head);
  if constexpr (Tiling::kWarpsTogether < Tiling::kWarpsInSlice) {
    const int first_warp = Uniform(Warp() / Tiling::kWarpsTogether) * Tiling::kWarpsTogether;
    if (first_warp * kWarpQueries >= item.queries) return reader.PassRun();
  }
  const QueryTile<Tiling> queries(a, item, kv_head);
  Totals<Tiling> totals(Shared<BlockMemory<Tiling>>().totals);
  PageLoop<Tiling>(a, queries, positions, reader, totals).Run(first_page, end_page);
  // Reading the item again frees its registers for the loop.
  totals.Write(a, WorkItem(listed), kv_head);
}

template <typename Tiling>
WEFT_KERNEL(Tiling::kThreads, Tiling::kMostResident)
Attend(AttendArguments a) {
  if constexpr (kCompiled<Tiling::kPath>) {
    LetNextKernelStart();
    PageReader<Tiling> reader(Shared<BlockMemory<Tiling>>().pages, a.cache, a.type, a.heads.kv);
    const auto attend = [&](int task) {
      AttendItem(a, a.items[task / a.heads.kv], task % a.heads.kv, reader);
    };
    if constexpr (Tiling::kWide) {
      attend(BlockIndex().x);
    } else {
      const int tasks = a.step->narrow_items * a.heads.kv;
      WEFT_NO_UNROLL
      for (int task = BlockIndex().x; task < tasks; task += GridSize().x) attend(task);
    }
    WaitForPreviousKernel();  // For a block that had no pages to open.
  }
}

template <Path kPath, Form kForm, bool kQuantized, size_t kIndex = 0>
AttendKernel KernelForHeadSize(int head_size) {
  if constexpr (kIndex + 1 < std::size(kHeadSizes)) {
    if (head_size != kHeadSizes[kIndex]) {
      return KernelForHeadSize<kPath, kForm, kQuantized, kIndex + 1>(head_size);
    }
  }
  using Tiles = Tiling<kPath, kForm, kHeadSizes[kIndex], kQuantized>;
  constexpr int kSharedBytes = sizeof(BlockMemory<Tiles>);
  static_assert(kSharedBytes <= (Tiles::kHopper ? 227 : 99) * 1024);
  return {
      {Tiles::kWide ? "AttendWide" : "AttendNarrow", Attend<Tiles>, Tiles::kThreads, kSharedBytes},
      Tiles::kQueries,
      Tiles::kWarpsTogether * kWarpQueries,
      Tiles::kMostResident};
}

template <Path kPath, bool kQuantized = false>
AttendKernel KernelForForm(Form form, int head_size) {
  return form == Form::kWide ? KernelForHeadSize<kPath, Form::kWide, kQuantized>(head_size)
                             : KernelForHeadSize<kPath, Form::kNarrow, kQuantized>(head_size);
}

}  // namespace

AttendKernel FindAttendKernel(Path path, Form form, int head_size, KvType type) {
  if (type != KvType::kF16) return KernelForForm<Path::kPortable, true>(form, head_size);
  return path == Path::kHopper ? KernelForForm<Path::kHopper>(form, head_size)
                               : KernelForForm<Path::kPortable>(form, head_size);
}

}  // namespace weft::cuda::attention
