// The shape of a block. None of it affects the results. docs/cuda-attention.md has the reasons.
#pragma once

#include "kernels/cuda/attention/page_layout.h"
#include "kernels/cuda/attention/work.h"
#include "kernels/cuda/device/primitives.h"

namespace weft::cuda::attention {

inline constexpr int kWarpQueries = 16;

template <Path kOfPath, Form kOfForm, int kOfHeadSize, bool kOfQuantized>
struct Tiling {
  static constexpr Path kPath = kOfPath;
  static constexpr int kHeadSize = kOfHeadSize;
  static constexpr bool kQuantized = kOfQuantized;

  static constexpr bool kHopper = kPath == Path::kHopper;
  static constexpr bool kWide = kOfForm == Form::kWide;
  static constexpr bool kWgmma = kHopper && kWide;
  static constexpr bool kLargeHead = kHeadSize > 128;

  // A warp has kWarpQueries queries, all of their scores, and one slice of their outputs.
  static constexpr int kNarrowSlices = kHeadSize % 32 == 0 ? Min(kHeadSize / 32, 4) : 1;
  static constexpr int kLargeSlices = kQuantized ? 4 : 2;  // Expanding a tile takes registers too.
  static constexpr int kSlices = !kWide ? kNarrowSlices : kLargeHead ? kLargeSlices : 1;
  static constexpr int kSliceSize = kHeadSize / kSlices;
  static constexpr int kWarpsInSlice = !kWide ? 1 : !kLargeHead ? 8 : kHopper ? 4 : 2;
  static constexpr int kWarps = kSlices * kWarpsInSlice;
  static constexpr int kThreads = kWarps * kWarpLanes;
  static constexpr int kQueries = kWarpsInSlice * kWarpQueries;
  // Warps of a slice that have work only all together. A warpgroup without queries does none.
  static constexpr int kWarpsTogether = kWgmma ? 4 : kWarpsInSlice;
  // Eight warps on a multiprocessor may each have all the registers that a warp can address.
  static constexpr int kMostResident = kWide ? 1 : 8 / kWarps;

  // The sums of the splits so far are in registers, if there is room for them there.
  static constexpr bool kTotalsAreShared = kWide && kHeadSize > (kWgmma ? 128 : 80);

  // A stage of the ring is one tile of keys or of values.
  static constexpr int kNarrowStages = (kHopper || kQuantized) && !kLargeHead ? 6 : 3;
  static constexpr int kWideStages = kHopper ? (kLargeHead ? 5 : 8) : (kHeadSize > 96 ? 2 : 4);
  static constexpr int kStages = kWide ? kWideStages : kNarrowStages;
  // Stages that are not ahead let warpgroups drift apart, so that their products interleave.
  static constexpr int kAhead = Min(kStages - 1, 5);
};

}  // namespace weft::cuda::attention
