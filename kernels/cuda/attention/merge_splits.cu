// Merges the splits that separate blocks have done, as one block would have while it went.

#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/attention/softmax.h"

namespace weft::cuda::attention {
namespace {

constexpr int kMergeThreads = 128;

// One head's partial results, from some split on. The workspace has too few to overflow an int.
struct Splits {
  int next;
  int stride;
  int count;
};

// The order of the arithmetic is fixed, but the loads for all of it are in flight together.
template <int kCount>
WEFT_DEVICE void MergeNext(const MergeArguments& a, const float* element, Splits& splits,
                           Normalizer& total, float& sum) {
  Floats<2> normalizers[kCount];
  float sums[kCount];
  WEFT_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const bool present = i < splits.count;
    normalizers[i] =
        present ? a.partials.normalizers[splits.next] : Floats<2>{Normalizer().maximum, 0};
    sums[i] = present ? element[int64_t{splits.next} * a.heads.size] : 0;
    splits.next += splits.stride;
  }
  splits.count -= kCount;
  WEFT_UNROLL
  for (int i = 0; i < kCount; ++i) {
    sum = Merge(total, {normalizers[i].at[0], normalizers[i].at[1]})(sum, sums[i]);
  }
}

WEFT_KERNEL(kMergeThreads, 6) MergeSplits(MergeArguments a) {
  LetNextKernelStart();
  const int columns = a.heads.queries * a.heads.size;
  const int column = BlockIndex().y * kMergeThreads + ThreadIndex();
  const SplitRow row = a.rows[BlockIndex().x];
  const bool has_output =
      BlockIndex().x < a.step->split_rows[static_cast<int>(a.form)] && column < columns;
  WaitForPreviousKernel();
  if (!has_output) return;

  const int row_first = WindowStart(row.position, a.window) / kSplitKeys;
  const int row_end = row.position / kSplitKeys + 1;
  const int earlier = a.round.index * a.round.splits;
  const int first = Max(row_first, earlier);
  const int end = Min(row_end, earlier + a.round.splits);
  if (first >= end) return;

  const auto partial = [&](int i) {
    return (row.first_partial + i * row.stride) * a.heads.queries + column / a.heads.size;
  };
  float* element = a.partials.sums + column % a.heads.size;
  Normalizer total;
  float sum = 0;
  if (row_first < first) {
    const int64_t carry = partial(-1 - (a.round.index - 1) % kCarries);
    total = {a.partials.normalizers[carry].at[0], a.partials.normalizers[carry].at[1]};
    sum = element[carry * a.heads.size];
  }
  Splits splits = {partial(first - earlier), row.stride * a.heads.queries, end - first};
  WEFT_NO_UNROLL
  while (splits.count > 4) MergeNext<16>(a, element, splits, total, sum);
  if (splits.count > 0) MergeNext<4>(a, element, splits, total, sum);
  if (end == row_end) {
    a.output[int64_t{row.row} * columns + column] =
        Output(sum, OutputFactor(total, a.sinks, column / a.heads.size));
  } else {
    const int64_t carry = partial(-1 - a.round.index % kCarries);
    element[carry * a.heads.size] = sum;
    if (column % a.heads.size == 0) {
      a.partials.normalizers[carry] = {total.maximum, total.denominator};
    }
  }
}

}  // namespace

Kernel<MergeArguments> MergeSplitsKernel() { return {"MergeSplits", MergeSplits, kMergeThreads}; }

}  // namespace weft::cuda::attention
