#include "kernels/cpu/delta_net.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "kernels/routing_math.h"

namespace weft::cpu {
namespace {

// One key head of one sequence with the value heads that read it, which share nothing with the
// others. Their inputs pass through the state's kept rows, behind those of the earlier taps. A kept
// row has the query, the key, and each member's value, strength and interval.
class HeadGroup {
 public:
  HeadGroup(const KernelTable& kernels, const DeltaNet& layer, int32_t state, int key_head)
      : kernels_(kernels),
        layer_(layer),
        shape_(layer.shape),
        key_head_(key_head),
        size_(shape_.head_size),
        width_(shape_.inputs() / shape_.key_heads) {
    auto* floats = reinterpret_cast<float*>(layer.states + state * shape_.state_bytes());
    memories_ = floats + key_head * size_ * size_ * shape_.group();
    kept_ = floats + shape_.memory_floats() + key_head * width_ * shape_.kept_rows();
  }

  void Run(const SequenceRows& sequence, const DeltaNetInputs& inputs, Matrix output) {
    if (sequence.first_position == 0) {
      std::fill_n(memories_, size_ * size_ * shape_.group(), 0);
      std::fill(kept_, NewRow(0), 0);
    }
    if (sequence.accepted > 0) Advance({nullptr, sequence.accepted}, /*commits=*/true);
    const auto run = [&](int64_t first, int64_t count, bool commits) {
      for (int64_t i = 0; i < count; ++i) Keep(inputs, first + i, NewRow(i));
      Advance(output.Rows(first, count), commits);
    };
    const int64_t end = sequence.first_row + sequence.rows - sequence.tentative;
    for (int64_t row = sequence.first_row; row < end; row += kMostTentativeRows) {
      run(row, std::min<int64_t>(kMostTentativeRows, end - row), /*commits=*/true);
    }
    if (sequence.tentative > 0) run(end, sequence.tentative, /*commits=*/false);
  }

 private:
  float* NewRow(int64_t index) const { return kept_ + (shape_.taps - 1 + index) * width_; }

  int ValueHead(int member) const {
    return shape_.tiles_heads ? member * shape_.key_heads + key_head_
                              : key_head_ * shape_.group() + member;
  }

  void Keep(const DeltaNetInputs& inputs, int64_t row, float* to) const {
    to = std::copy_n(inputs.queries.Row(row) + key_head_ * size_, size_, to);
    to = std::copy_n(inputs.keys.Row(row) + key_head_ * size_, size_, to);
    for (int member = 0; member < shape_.group(); ++member) {
      const int head = ValueHead(member);
      to = std::copy_n(inputs.values.Row(row) + head * size_, size_, to);
      *to++ = inputs.strengths.Row(row)[head];
      *to++ = inputs.intervals.Row(row)[head];
    }
  }

  // `head` counts through the queries', keys' and values'.
  void Convolve(int64_t row, int64_t column, int head, float length, float* output) const {
    kernels_.convolve({.inputs = kept_ + row * width_ + column,
                       .input_stride = width_,
                       .weights = layer_.convolution + head * size_,
                       .weight_stride = shape_.channels(),
                       .taps = shape_.taps,
                       .size = shape_.head_size,
                       .length = length,
                       .epsilon = layer_.epsilon},
                      output);
  }

  // By as many new rows as `output` has. It may have no data.
  void Advance(Matrix output, bool commits) {
    using Heads = float[kMostTentativeRows][kMostDeltaHeadSize];
    alignas(64) Heads queries;
    alignas(64) Heads keys;
    alignas(64) Heads values;
    for (int64_t i = 0; i < output.rows; ++i) {
      Convolve(i, 0, key_head_, 1 / std::sqrt(static_cast<float>(size_)), queries[i]);
      Convolve(i, size_, shape_.key_heads + key_head_, 1, keys[i]);
    }
    for (int member = 0; member < shape_.group(); ++member) {
      const int head = ValueHead(member);
      const int64_t column = 2 * size_ + member * (size_ + 2);
      DeltaToken tokens[kMostTentativeRows];
      for (int64_t i = 0; i < output.rows; ++i) {
        Convolve(i, column, 2 * shape_.key_heads + head, 0, values[i]);
        const float* gates = NewRow(i) + column + size_;
        tokens[i] = {.query = queries[i],
                     .key = keys[i],
                     .value = values[i],
                     .retention = Retention(gates[1], layer_.interval_biases[head],
                                            layer_.decay_rates[head]),
                     .strength = Sigmoid(gates[0]),
                     .output = output.data != nullptr ? output.Row(i) + head * size_ : nullptr};
      }
      kernels_.delta_rule(tokens, static_cast<int>(output.rows), shape_.head_size, commits,
                          memories_ + member * size_ * size_);
    }
    if (commits) std::copy(kept_ + output.rows * width_, NewRow(output.rows), kept_);
  }

  const KernelTable& kernels_;
  const DeltaNet& layer_;
  const DeltaNetShape& shape_;
  const int key_head_;
  const int64_t size_;
  const int64_t width_;  // Of a kept row.
  float* memories_;
  float* kept_;
};

}  // namespace

absl::Status CheckDeltaNet(const DeltaNetShape& shape) {
  if (shape.head_size % kDeltaStrip == 0 && shape.head_size <= kMostDeltaHeadSize) {
    return absl::OkStatus();
  }
  return Unimplemented("no CPU DeltaNet kernel for head size {}: it takes multiples of {} up to {}",
                       shape.head_size, kDeltaStrip, kMostDeltaHeadSize);
}

void RunDeltaNet(const KernelTable& kernels, ThreadPool& pool, Batch trail, const DeltaNet& layer,
                 const DeltaNetInputs& inputs, Matrix output) {
  const int heads = layer.shape.key_heads;
  pool.ParallelFor(std::ssize(trail) * heads, [&](int64_t task, int) {
    const SequenceRows& sequence = trail[task / heads];
    HeadGroup(kernels, layer, sequence.pages[0], static_cast<int>(task % heads))
        .Run(sequence, inputs, output);
  });
}

}  // namespace weft::cpu
