#include "kernels/reference/delta_net.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

namespace weft::reference {
namespace {

// Of the last of `rows`, which has a row of inputs for each tap.
std::vector<double> Convolved(const DeltaNet& layer, const float* rows) {
  const DeltaNetShape& shape = layer.shape;
  std::vector<double> channels(shape.channels());
  for (int64_t i = 0; i < shape.channels(); ++i) {
    double sum = 0;
    for (int64_t tap = 0; tap < shape.taps; ++tap) {
      sum += double{rows[tap * shape.inputs() + i]} * layer.convolution[tap * shape.channels() + i];
    }
    channels[i] = sum / (1 + std::exp(-sum));
  }
  for (int64_t head = 0; head < int64_t{2} * shape.key_heads; ++head) {
    const auto elements = std::span(channels).subspan(head * shape.head_size, shape.head_size);
    double squares = layer.epsilon;
    for (const double x : elements) squares += x * x;
    if (head < shape.key_heads) squares *= shape.head_size;
    for (double& x : elements) x /= std::sqrt(squares);
  }
  return channels;
}

// By the last of `rows`. `memory` is [head][key's element][value's element].
void Advance(const DeltaNet& layer, const float* rows, float* memory, float* output) {
  const DeltaNetShape& shape = layer.shape;
  const int64_t size = shape.head_size;
  const std::vector<double> channels = Convolved(layer, rows);
  const float* strengths = rows + (shape.taps - 1) * shape.inputs() + shape.channels();
  const float* intervals = strengths + shape.value_heads;
  for (int head = 0; head < shape.value_heads; ++head, memory += size * size) {
    const int key_head = shape.tiles_heads ? head % shape.key_heads : head / shape.group();
    const double* query = &channels[key_head * size];
    const double* key = query + shape.key_heads * size;
    const double* value = &channels[(2 * shape.key_heads + head) * size];
    const double interval = double{intervals[head]} + layer.interval_biases[head];
    const double softplus = std::max(interval, 0.0) + std::log1p(std::exp(-std::abs(interval)));
    // The last terms keep an infinity from saturating.
    const double retention = std::exp(layer.decay_rates[head] * softplus) + interval * 0;
    const double strength = 1 / (1 + std::exp(-double{strengths[head]})) + strengths[head] * 0;
    for (int64_t j = 0; j < size; ++j) {
      double recalled = 0;
      for (int64_t i = 0; i < size; ++i) recalled += retention * memory[i * size + j] * key[i];
      double answer = 0;
      for (int64_t i = 0; i < size; ++i) {
        float& cell = memory[i * size + j];
        cell = static_cast<float>(retention * cell + key[i] * strength * (value[j] - recalled));
        answer += cell * query[i];
      }
      if (output != nullptr) *output++ = static_cast<float>(answer);
    }
  }
}

}  // namespace

void RunDeltaNet(const DeltaNet& layer, const DeltaNetInputs& inputs, const SequenceRows& sequence,
                 Matrix output) {
  const DeltaNetShape& shape = layer.shape;
  auto* state = reinterpret_cast<float*>(layer.states + sequence.pages[0] * shape.state_bytes());
  float* kept = state + shape.memory_floats();
  if (sequence.first_position == 0) std::fill(state, kept + shape.kept_rows() * shape.inputs(), 0);

  std::vector<float> memory(state, kept);
  std::vector<float> rows(kept, kept + (shape.taps - 1 + sequence.accepted) * shape.inputs());
  for (int64_t i = 0; i < sequence.accepted; ++i) {
    Advance(layer, &rows[i * shape.inputs()], memory.data(), nullptr);
  }
  std::ranges::copy(memory, state);
  for (int64_t i = 0; i < sequence.rows; ++i) {
    const int64_t row = sequence.first_row + i;
    for (const ConstMatrix& input :
         {inputs.queries, inputs.keys, inputs.values, inputs.strengths, inputs.intervals}) {
      rows.insert(rows.end(), input.Row(row), input.Row(row + 1));
    }
    Advance(layer, &rows[(sequence.accepted + i) * shape.inputs()], memory.data(), output.Row(row));
    if (i + 1 == sequence.rows - sequence.tentative) std::ranges::copy(memory, state);
  }
  std::copy(rows.end() - (shape.taps - 1 + sequence.tentative) * shape.inputs(), rows.end(), kept);
}

}  // namespace weft::reference
