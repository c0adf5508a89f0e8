// A warp's queries, and what happens in registers between their dot products and their weights.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/attention/softmax.h"
#include "kernels/cuda/attention/tiling.h"
#include "kernels/cuda/device/reduce.h"

namespace weft::cuda::attention {

// Four adjacent lanes share two queries, and each has a quarter of their elements or scores.
inline constexpr int kQueryLanes = 4;
inline constexpr int kLaneQueries = 2;
using Scores = float[kLaneQueries * kPageTokens / kQueryLanes];
using Weights = Words<4>[kPageTokens / 16];

// Of a product's sum i: which of the lane's queries it is for, and its column, counted from
// the lane's first.
WEFT_DEVICE constexpr int QueryOfSum(int i) { return i / 2 % kLaneQueries; }
WEFT_DEVICE constexpr int ColumnOfSum(int i) { return i / 4 * 8 + i % 2; }
WEFT_DEVICE int FirstColumn() { return Lane() % kQueryLanes * 2; }

// A tile that has too few queries repeats its last, which is then not `real`.
struct Query {
  int row;  // Counted in its sequence.
  int head;
  bool real;
};

template <typename Tiling>
WEFT_DEVICE Query LocateQuery(const Heads& heads, const WorkItem& item, int kv_head, int of_lane) {
  const int group = heads.queries / heads.kv;
  const int in_tile =
      Warp() % Tiling::kWarpsInSlice * kWarpQueries + 8 * of_lane + Lane() / kQueryLanes;
  const int query = item.first_query + Min(in_tile, item.queries - 1);
  return {query / group, kv_head * group + query % group, in_tile < item.queries};
}

// Rounds the lane's query q into `fragments`, whose steps are kStride elements apart, and returns
// what a dot product of 1 stands for.
//
// The scale goes in before rounding, and a power of two brings the largest element to between 2^14
// and 2^15. Undoing that is exact, so the best key's weight is 1 however large its score.
template <int kStride, int kSteps>
WEFT_DEVICE float LoadQuery(int q, const float* query, float scale, Words<4> (&fragments)[kSteps]) {
  Floats<2> pairs[2 * kSteps];
  float largest = 0;
  WEFT_UNROLL
  for (int i = 0; i < 2 * kSteps; ++i) {
    pairs[i] = *reinterpret_cast<const Floats<2>*>(query + i / 2 * kStride + i % 2 * 8);
    largest = fmaxf(largest, fmaxf(fabsf(pairs[i].at[0]), fabsf(pairs[i].at[1])));
  }
  largest = ReduceLanes<kQueryLanes>(largest, Largest()) * fabsf(scale);
  const uint32_t exponent = Max(FloatBits(largest) >> 23 & 0xFF, 15U) - 14;
  // The last term makes an infinity NaN, which neither the cap nor the exponential can hide.
  const float inverse = FloatFromBits((254 - exponent) << 23) + largest * 0;
  WEFT_UNROLL
  for (int i = 0; i < 2 * kSteps; ++i) {
    fragments[i / 2].at[i % 2 * 2 + q] =
        ToHalves(pairs[i].at[0] * scale * inverse, pairs[i].at[1] * scale * inverse);
  }
  return FloatFromBits(exponent << 23);
}

template <typename Tiling>
class QueryTile {
  static constexpr int kSteps = Tiling::kHeadSize / 16;
  static constexpr int kScores = sizeof(Scores) / sizeof(float);

 public:
  using Fragments = Words<4>[kSteps];

  WEFT_DEVICE QueryTile(const AttendArguments& a, const WorkItem& item, int kv_head) {
    WEFT_UNROLL
    for (int q = 0; q < kLaneQueries; ++q) {
      const Query query = LocateQuery<Tiling>(a.heads, item, kv_head, q);
      const int64_t index = int64_t{item.first_row + query.row} * a.heads.queries + query.head;
      positions_[q] = item.first_position + query.row * item.position_step - FirstColumn();
      units_[q] = LoadQuery<16>(q, a.queries + index * Tiling::kHeadSize + FirstColumn(), a.scale,
                                fragments_);
    }
  }

  WEFT_DEVICE const Fragments& fragments() const { return fragments_; }

  WEFT_DEVICE void Cap(Scores& scores, float cap) const {
    WEFT_UNROLL
    for (int i = 0; i < kScores; ++i) scores[i] = Capped(scores[i] * units_[QueryOfSum(i)], cap);
  }

  // It replaces scores, so that a NaN among the keys that a query does not see is harmless.
  WEFT_DEVICE void Mask(Scores& scores, int page, int window) const {
    WEFT_UNROLL
    for (int i = 0; i < kScores; ++i) {
      // A later key wraps round to an age that is beyond any window.
      const uint32_t age = positions_[QueryOfSum(i)] - page * kPageTokens - ColumnOfSum(i);
      if (age >= static_cast<uint32_t>(window)) scores[i] = -INFINITY;
    }
  }

  // One step of query q's online softmax: turns its scores into weights, and returns the factor for
  // its earlier sums. The denominator is this lane's quarter.
  WEFT_DEVICE float Weigh(int q, Scores& scores, bool capped, Normalizer& split) const {
    const float unit = capped ? 1 : units_[q];
    float largest = fmaxf(scores[2 * q], scores[2 * q + 1]);
    WEFT_UNROLL
    for (int i = 2 * q + 4; i < kScores; i += 4) {
      largest = fmaxf(largest, fmaxf(scores[i], scores[i + 1]));
    }
    const float maximum = fmaxf(split.maximum, unit * ReduceLanes<kQueryLanes>(largest, Largest()));
    const float keep = Exp2(split.maximum - maximum);
    float denominator = split.denominator * keep;
    WEFT_UNROLL
    for (int i = 2 * q; i < kScores; i += 4) {
      scores[i] = Exp2(fmaf(scores[i], unit, -maximum));
      scores[i + 1] = Exp2(fmaf(scores[i + 1], unit, -maximum));
      denominator += scores[i] + scores[i + 1];
    }
    split = {maximum, denominator};
    return keep;
  }

 private:
  Fragments fragments_;
  float units_[kLaneQueries];    // What a dot product of 1 stands for.
  int positions_[kLaneQueries];  // Less the lane's first column.
};

// The sums of one product are laid out as the left-hand side of the next.
WEFT_DEVICE void Round(const Scores& scores, Weights& weights) {
  WEFT_UNROLL
  for (int i = 0; i < kPageTokens / 4; ++i) {
    weights[i / 4].at[i % 4] = ToHalves(scores[2 * i], scores[2 * i + 1]);
  }
}

}  // namespace weft::cuda::attention
