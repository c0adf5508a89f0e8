// Attention over a latent head. No warp has the registers for a whole query or a whole output, so
// the block divides each of a slab's three phases differently, and they meet in shared memory.

#include <iterator>

#include "kernels/cuda/attention/item_pages.h"
#include "kernels/cuda/attention/slab_reader.h"
#include "kernels/cuda/attention/totals.h"

namespace weft::cuda::attention {
namespace {

constexpr int kLatentWarps = 8;
constexpr int kLatentThreads = kLatentWarps * kWarpLanes;
// A block's queries are this many teams of kWarpQueries. A team without any does no work.
constexpr int kTeams = 2;
constexpr int kLatentQueries = kTeams * kWarpQueries;
// Each of a team's warps takes every fourth step of the dot products.
constexpr int kTeamWarps = kLatentWarps / kTeams;
// A query's scores become weights in this many lanes, four in each.
constexpr int kWeighingLanes = kSlabKeys / 4;
static_assert(kLatentQueries * kWeighingLanes == kLatentThreads);
constexpr int kSplitSlabs = kSplitPages * kPageSlabs;

// What Totals needs to know. Each warp has a slice of all the outputs.
template <int kLatentSize>
struct OutputSlices {
  static constexpr int kHeadSize = kLatentSize;
  static constexpr int kSlices = kLatentWarps;
  static constexpr int kSliceSize = kLatentSize / kSlices;
  static constexpr int kWarpsInSlice = 1;
  static constexpr int kThreads = kLatentThreads;
  static constexpr bool kTotalsAreShared = false;
};

// What the phases hand on. Rows are padded so that a fragment's are in different banks.
struct Exchange {
  alignas(16) float dots[kTeamWarps][kLatentQueries][kSlabKeys + 8];
  alignas(16) Words<2> weights[kLatentQueries][kWeighingLanes + 2];
  float decays[kLatentQueries];
  // Of the split so far.
  float maxima[kLatentQueries];
  float denominators[kLatentQueries][kWeighingLanes];
};

template <Path kPath, int kLatentSize, bool kQuantized>
class LatentItem {
  static constexpr int kHeadSize = kLatentKeyOnly + kLatentSize;
  static constexpr int kSteps = kHeadSize / (16 * kTeamWarps);
  using Slices = OutputSlices<kLatentSize>;
  static constexpr int kSums = Totals<Slices>::kSums;

 public:
  using Reader = SlabReader<kPath, kHeadSize, kQuantized, kLatentWarps>;
  struct Memory {
    typename Reader::Memory slabs;
    Exchange exchange;
    typename Totals<Slices>::Memory totals;
  };

  WEFT_DEVICE LatentItem(const AttendArguments& a, const WorkItem& item)
      : a_(a),
        shared_(Shared<Memory>().exchange),
        teams_(Uniform((item.queries + kWarpQueries - 1) / kWarpQueries)),
        position_(PositionOf(a.heads, item, Min(WeighedQuery(), item.queries - 1))),
        totals_{Totals<Slices>(Shared<Memory>().totals), Totals<Slices>(Shared<Memory>().totals)} {
    if (Team() >= teams_) return;
    WEFT_UNROLL
    for (int q = 0; q < kLaneQueries; ++q) {
      const int query = item.first_query + Min(LaneQuery(Team(), q), item.queries - 1);
      const float* first =
          a.queries + (int64_t{item.first_row} * a.heads.queries + query) * kHeadSize;
      units_[q] =
          LoadQuery<16 * kTeamWarps>(q, first + 16 * Member() + FirstColumn(), a.scale, queries_);
    }
  }

  WEFT_DEVICE void Run(Reader& reader, int first_slab, int end_slab) {
    WEFT_NO_UNROLL
    for (int slab = first_slab; slab < end_slab; ++slab) {
      const uint32_t keys = reader.Await();
      if (Team() < teams_) Score(keys);
      SyncBlock();
      if (Team() < teams_) Weigh(slab);
      SyncBlock();
      AddValues(keys);
      reader.Release();
      if ((slab + 1) % kSplitSlabs == 0 || slab + 1 == end_slab) CloseSplit();
    }
  }

  WEFT_DEVICE void Write(WorkItem item) {
    WEFT_UNROLL
    for (int team = 0; team < kTeams; ++team) {
      totals_[team].Write(a_, item, 0);
      item.first_query += kWarpQueries;
      item.queries -= kWarpQueries;
    }
  }

 private:
  static WEFT_DEVICE int Team() { return Warp() / kTeamWarps; }
  static WEFT_DEVICE int Member() { return Warp() % kTeamWarps; }
  static WEFT_DEVICE int WeighedQuery() { return ThreadIndex() / kWeighingLanes; }
  // In a fragment.
  static WEFT_DEVICE int LaneQuery(int team, int q) {
    return team * kWarpQueries + 8 * q + Lane() / kQueryLanes;
  }

  WEFT_DEVICE void Score(uint32_t keys) {
    keys += OffsetInSlab(kHeadSize, Lane() / 16 * 8 + Lane() % 8, 2 * Member() + Lane() / 8 % 2);
    float dots[kSlabKeys / 2] = {};
    WEFT_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      WEFT_UNROLL
      for (int key = 0; key < kSlabKeys; key += 16) {
        const Words<4> b = LoadMatrices(keys + OffsetInSlab(kHeadSize, key, 2 * kTeamWarps * step));
        Mma(&dots[key / 2], queries_[step], b.at[0], b.at[1]);
        Mma(&dots[key / 2 + 4], queries_[step], b.at[2], b.at[3]);
      }
    }
    WEFT_UNROLL
    for (int i = 0; i < kSlabKeys / 2; i += 2) {
      const int q = QueryOfSum(i);
      float* to = &shared_.dots[Member()][LaneQuery(Team(), q)][FirstColumn() + ColumnOfSum(i)];
      *reinterpret_cast<Floats<2>*>(to) = {dots[i] * units_[q], dots[i + 1] * units_[q]};
    }
  }

  // One step of a query's online softmax.
  WEFT_DEVICE void Weigh(int slab) {
    const int query = WeighedQuery();
    const int part = Lane() % kWeighingLanes;
    float scores[4] = {};
    WEFT_UNROLL
    for (int member = 0; member < kTeamWarps; ++member) {
      const auto dots = *reinterpret_cast<const Floats<4>*>(&shared_.dots[member][query][4 * part]);
      WEFT_UNROLL
      for (int i = 0; i < 4; ++i) scores[i] += dots.at[i];
    }
    float maximum = split_.maximum;
    WEFT_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (a_.cap != 0) scores[i] = Capped(scores[i], a_.cap);
      // A later key wraps round to an age that is beyond any window.
      const uint32_t age = position_ - slab * kSlabKeys - 4 * part - i;
      if (age >= static_cast<uint32_t>(a_.window)) scores[i] = -INFINITY;
      maximum = fmaxf(maximum, scores[i]);
    }
    maximum = ReduceLanes<kWeighingLanes>(maximum, Largest());
    const float decay = Exp2(split_.maximum - maximum);
    split_ = {maximum, split_.denominator * decay};
    WEFT_UNROLL
    for (int i = 0; i < 4; ++i) split_.denominator += scores[i] = Exp2(scores[i] - maximum);

    shared_.weights[query][part] = {ToHalves(scores[0], scores[1]), ToHalves(scores[2], scores[3])};
    shared_.denominators[query][part] = split_.denominator;
    if (part != 0) return;
    shared_.decays[query] = decay;
    shared_.maxima[query] = maximum;
  }

  WEFT_DEVICE void AddValues(uint32_t keys) {
    const int first_piece = (kLatentKeyOnly + totals_[0].first_element()) / 8 + Lane() / 16;
    keys += OffsetInSlab(kHeadSize, Lane() % 16, first_piece);
    WEFT_UNROLL
    for (int key = 0; key < kSlabKeys; key += 16) {
      Words<4> values[kSums / 8];
      WEFT_UNROLL
      for (int i = 0; i < kSums / 8; ++i) {
        values[i] = LoadMatrices<true>((keys ^ 32 * i) + OffsetInSlab(kHeadSize, key, 0));
      }
      WEFT_UNROLL
      for (int team = 0; team < kTeams; ++team) {
        if (team >= teams_) break;
        if (key == 0) Decay(team);
        const Words<4> weights = LoadMatrices(SharedAddress(
            &shared_.weights[team * kWarpQueries + Lane() % 16][key / 4 + Lane() / 16 * 2]));
        WEFT_UNROLL
        for (int i = 0; i < kSums / 8; ++i) {
          Mma(&sums_[team][8 * i], weights, values[i].at[0], values[i].at[1]);
          Mma(&sums_[team][8 * i + 4], weights, values[i].at[2], values[i].at[3]);
        }
      }
    }
  }

  WEFT_DEVICE void Decay(int team) {
    const float decays[] = {shared_.decays[LaneQuery(team, 0)], shared_.decays[LaneQuery(team, 1)]};
    WEFT_UNROLL
    for (int i = 0; i < kSums; ++i) sums_[team][i] *= decays[QueryOfSum(i)];
  }

  WEFT_DEVICE void CloseSplit() {
    split_ = {};
    WEFT_UNROLL
    for (int team = 0; team < kTeams; ++team) {
      if (team >= teams_) break;
      Normalizer split[kLaneQueries];
      WEFT_UNROLL
      for (int q = 0; q < kLaneQueries; ++q) {
        const float* parts = &shared_.denominators[LaneQuery(team, q)][FirstColumn()];
        split[q] = {shared_.maxima[LaneQuery(team, q)], parts[0] + parts[1]};
      }
      totals_[team].Add(split, sums_[team]);
      WEFT_UNROLL
      for (int i = 0; i < kSums; ++i) sums_[team][i] = 0;
    }
  }

  const AttendArguments& a_;
  Exchange& shared_;
  const int teams_;

  // Scoring.
  Words<4> queries_[kSteps] = {};
  float units_[kLaneQueries] = {};
  // Weighing.
  const int position_;
  Normalizer split_;
  // Adding.
  float sums_[kTeams][kSums] = {};
  Totals<Slices> totals_[kTeams];
};

template <Path kPath, int kLatentSize, bool kQuantized>
WEFT_KERNEL(kLatentThreads, 1)
AttendLatent(AttendArguments a) {
  if constexpr (kCompiled<kPath>) {
    using Item = LatentItem<kPath, kLatentSize, kQuantized>;
    LetNextKernelStart();
    typename Item::Reader reader(Shared<typename Item::Memory>().slabs, a);
    const int tasks = a.form == Form::kWide ? GridSize().x : a.step->narrow_items;
    WEFT_NO_UNROLL
    for (int task = BlockIndex().x; task < tasks; task += GridSize().x) {
      const WorkItem listed = a.items[task];
      const auto [positions, first_page, end_page] = FindPages(a, listed, /*has_rounds=*/true);
      if (first_page >= end_page) continue;
      const int end_slab = Min(end_page * kPageSlabs, positions.last / kSlabKeys + 1);
      reader.Open(TableOf(a, listed), first_page * kPageSlabs, end_slab);
      Item item(a, listed);
      item.Run(reader, first_page * kPageSlabs, end_slab);
      // Reading the item again frees its registers for the loop.
      item.Write(a.items[task]);
    }
    WaitForPreviousKernel();  // For a block that had no pages to open.
  }
}

template <Path kPath, bool kQuantized, size_t kIndex = 0>
AttendKernel KernelForLatentSize(int latent_size) {
  constexpr int kSize = kLatentSizes[kIndex];
  if constexpr (kIndex + 1 < std::size(kLatentSizes)) {
    if (latent_size != kSize)
      return KernelForLatentSize<kPath, kQuantized, kIndex + 1>(latent_size);
  }
  constexpr int kSharedBytes = sizeof(typename LatentItem<kPath, kSize, kQuantized>::Memory);
  static_assert(kSharedBytes <= (kPath == Path::kHopper ? 227 : 99) * 1024);
  return {{"AttendLatent", AttendLatent<kPath, kSize, kQuantized>, kLatentThreads, kSharedBytes},
          kLatentQueries,
          kLatentQueries,
          1};
}

}  // namespace

AttendKernel FindLatentKernel(Path path, int latent_size, KvType type) {
  if (type != KvType::kF16) return KernelForLatentSize<Path::kPortable, true>(latent_size);
  return path == Path::kHopper ? KernelForLatentSize<Path::kHopper, false>(latent_size)
                               : KernelForLatentSize<Path::kPortable, false>(latent_size);
}

}  // namespace weft::cuda::attention
