// The delta rule. The columns of a head's memory do not meet, so a block takes some of them through
// all of a sequence's tokens, in registers. Every token takes the same path, so a prompt has the
// bits of decoding.

#include <iterator>

#include "kernels/cuda/delta_net/input_column.h"
#include "kernels/cuda/device/logistic.h"
#include "kernels/cuda/device/reduce.h"
#include "kernels/routing_math.h"

namespace weft::cuda::delta_net {
namespace {

constexpr int kMostColumns = 32;
constexpr int kAdvanceThreads = kMostColumns * kColumnLanes;
static_assert(kRunTokens * kColumnLanes <= kAdvanceThreads / 2);

// A token's query and key are left as the convolution made them, and these make up for it.
struct alignas(16) TokenTerms {
  float retention;
  float strength;
  float key_scale;
  float query_scale;
  float overlap;  // query . key
};

template <int kSize>
class Columns {
 public:
  // Of a run.
  struct Memory {
    // The query, the key and the block's part of the value.
    alignas(16) float channels[kRunTokens][2 * kSize + kMostColumns];
    TokenTerms terms[kRunTokens];
  };

  WEFT_DEVICE Columns(const Arguments& a, const Sequence& sequence)
      : a_(a), sequence_(sequence), shared_(Shared<Memory>()) {
    WEFT_UNROLL
    for (int i = 0; i < kPackets; ++i)
      cells_.packets[i] = sequence.begins ? Floats<4>() : Stored(i);
  }

  WEFT_DEVICE void Commit() {
    WEFT_UNROLL
    for (int i = 0; i < kPackets; ++i) Stored(i) = cells_.packets[i];
  }

  // By a run of tokens.
  WEFT_DEVICE void Advance(int first, int count) {
    // Here a token has the lanes that a column has later.
    const int token = Min(Column(), count - 1);
    const int gates = static_cast<int>(a_.layer.shape.channels()) + Head();
    const float strength = *InputColumn(a_, sequence_, gates).Of(first + token);
    const float interval =
        *InputColumn(a_, sequence_, gates + a_.layer.shape.value_heads).Of(first + token);
    WEFT_NO_UNROLL
    for (int i = ThreadIndex(); i < 2 * kSize + Width(); i += BlockThreads()) {
      Convolve(i, first, count);
    }
    SyncBlock();
    if (Warp() * (kWarpLanes / kColumnLanes) < count) Measure(token, strength, interval);
    SyncBlock();
    WEFT_NO_UNROLL
    for (int i = 0; i < count; ++i) {
      const float output = Step(i);
      const int64_t row = first + i - sequence_.accepted;
      if (row < 0 || Lane() % kColumnLanes != 0) continue;
      a_.output[(sequence_.first_row + row) * a_.inputs.values.columns + FirstColumn() + Column()] =
          output;
    }
    SyncBlock();
  }

 private:
  static constexpr int kPackets = kSize / (4 * kColumnLanes);

  // A lane's part of a query, a key or a column.
  struct Part {
    Floats<4> packets[kPackets];
  };

  // The block's columns, the first among all heads', and the thread's among them.
  static WEFT_DEVICE int Width() { return BlockThreads() / kColumnLanes; }
  static WEFT_DEVICE int FirstColumn() { return BlockIndex().y * Width(); }
  static WEFT_DEVICE int Column() { return ThreadIndex() / kColumnLanes; }
  static WEFT_DEVICE int Head() { return FirstColumn() / kSize; }

  // The memories are [warp][packet][lane], whatever the size of a block.
  WEFT_DEVICE Floats<4>& Stored(int packet) const {
    const int warp = FirstColumn() * kColumnLanes / kWarpLanes + Warp();
    auto* packets = reinterpret_cast<Floats<4>*>(StateAt(a_.layer, sequence_.state));
    return packets[(warp * kPackets + packet) * kWarpLanes + Lane()];
  }

  static WEFT_DEVICE Part PartOf(const float* head) {
    Part part;
    WEFT_UNROLL
    for (int i = 0; i < kPackets; ++i) {
      part.packets[i] =
          reinterpret_cast<const Floats<4>*>(head)[i * kColumnLanes + Lane() % kColumnLanes];
    }
    return part;
  }

  static WEFT_DEVICE float Dot(const Part& left, const Part& right) {
    float sums[4] = {};
    WEFT_UNROLL
    for (int i = 0; i < 4 * kPackets; ++i) {
      sums[i % 4] =
          fmaf(left.packets[i / 4].at[i % 4], right.packets[i / 4].at[i % 4], sums[i % 4]);
    }
    return ReduceLanes<kColumnLanes>((sums[0] + sums[1]) + (sums[2] + sums[3]), Sum());
  }

  // One of Memory's channels, for the whole run.
  WEFT_DEVICE void Convolve(int index, int first, int count) {
    const DeltaNetShape& shape = a_.layer.shape;
    const int key_head = shape.tiles_heads ? Head() % shape.key_heads : Head() / shape.group();
    const int channel = index < 2 * kSize
                            ? (index / kSize * shape.key_heads + key_head) * kSize + index % kSize
                            : 2 * shape.key_heads * kSize + FirstColumn() + index - 2 * kSize;
    const InputColumn column(a_, sequence_, channel);
    Run run = {};
    column.Load(first, count, run);
    float weights[kTaps];
    WEFT_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      weights[tap] = a_.layer.convolution[tap * shape.channels() + channel];
    }
    // A warp's channels share their lines, so its lanes share out the next run's tokens.
    const int later = first + count + Lane() % kRunTokens;
    if (later < sequence_.accepted + sequence_.rows) PrefetchToL1(column.Of(later));
    WEFT_UNROLL
    for (int i = 0; i < kRunTokens; ++i) {
      if (i >= count) break;
      float sum = 0;
      WEFT_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) sum = fmaf(run[i + tap], weights[tap], sum);
      shared_.channels[i][index] = sum * Logistic(sum);
    }
  }

  // An infinite sum would make the factor 0. The last term makes it NaN.
  WEFT_DEVICE float InverseLength(const Part& part, float size) const {
    const float squares = Dot(part, part);
    return Reciprocal(sqrtf((squares + a_.layer.epsilon) * size)) + squares * 0;
  }

  WEFT_DEVICE void Measure(int token, float strength, float interval) {
    const DeltaNet& layer = a_.layer;
    const Part query = PartOf(shared_.channels[token]);
    const Part key = PartOf(shared_.channels[token] + kSize);
    const TokenTerms terms = {
        Retention(interval, layer.interval_biases[Head()], layer.decay_rates[Head()]),
        Sigmoid(strength), InverseLength(key, 1), InverseLength(query, kSize), Dot(query, key)};
    if (ThreadIndex() == token * kColumnLanes) shared_.terms[token] = terms;
  }

  // Returns the column's output. It comes from the cells as they were, so that the two sums cross
  // the lanes together.
  WEFT_DEVICE float Step(int token) {
    const float* channels = shared_.channels[token];
    const TokenTerms terms = shared_.terms[token];
    const Part key = PartOf(channels + kSize);
    const float recalled = Dot(cells_, key) * (terms.retention * terms.key_scale);
    const float answer = Dot(cells_, PartOf(channels)) * terms.retention;
    const float correction =
        (channels[2 * kSize + Column()] - recalled) * (terms.strength * terms.key_scale);
    WEFT_UNROLL
    for (int i = 0; i < 4 * kPackets; ++i) {
      float& cell = cells_.packets[i / 4].at[i % 4];
      cell = fmaf(key.packets[i / 4].at[i % 4], correction, cell * terms.retention);
    }
    return fmaf(terms.overlap, correction, answer) * terms.query_scale;
  }

  const Arguments& a_;
  const Sequence& sequence_;
  Memory& shared_;
  Part cells_;
};

template <int kSize>
WEFT_KERNEL(kAdvanceThreads, 3)
AdvanceStates(Arguments a) {
  LetNextKernelStart();
  const Sequence sequence = a.sequences[BlockIndex().x];
  WaitForPreviousKernel();
  Columns<kSize> columns(a, sequence);
  const int tokens = sequence.accepted + sequence.rows;
  const int committed = tokens - sequence.tentative;
  WEFT_NO_UNROLL
  for (int first = 0, count = 0;; first += count) {
    if (first == committed) columns.Commit();
    if (first == tokens) return;
    count = Min((first < committed ? committed : tokens) - first, int{kRunTokens});
    columns.Advance(first, count);
  }
}

template <size_t kIndex = 0>
Kernel<Arguments> KernelForSize(int head_size) {
  constexpr int kSize = kHeadSizes[kIndex];
  if constexpr (kIndex + 1 < std::size(kHeadSizes)) {
    if (head_size != kSize) return KernelForSize<kIndex + 1>(head_size);
  }
  return {"AdvanceStates", AdvanceStates<kSize>, kAdvanceThreads,
          sizeof(typename Columns<kSize>::Memory)};
}

}  // namespace

Kernel<Arguments> AdvanceKernel(int head_size) { return KernelForSize(head_size); }

}  // namespace weft::cuda::delta_net
