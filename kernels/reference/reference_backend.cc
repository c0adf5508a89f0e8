#include "kernels/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <utility>
#include <vector>

#include "base/float16.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/host/host_backend.h"
#include "kernels/kv_math.h"
#include "kernels/quant/codec.h"
#include "kernels/reference/delta_net.h"
#include "kernels/reference/routing.h"
#include "kernels/routing_math.h"

namespace weft {
namespace {

// One head's key or value at a position. A page holds, for each position, all heads' keys and then
// all heads' values. A quantized one is its levels, packed from the lowest bit on, and its scales.
class CachedVector {
 public:
  CachedVector(const KvCache& cache, const SequenceRows& sequence, int64_t position, int64_t index)
      : type_(cache.type),
        size_(cache.head_size),
        bytes_(reinterpret_cast<uint8_t*>(cache.data) +
               sequence.pages[position / kPageTokens] * cache.page_bytes() +
               position % kPageTokens * (cache.page_bytes() / kPageTokens) +
               index * KvBytes(type_, size_)) {}

  void Write(const float* elements) const {
    if (type_ == KvType::kF16) {
      std::transform(elements, elements + size_, reinterpret_cast<Float16*>(bytes_),
                     Float16::FromFloat);
      return;
    }
    std::fill_n(bytes_, KvElementBytes(type_, size_), 0);
    for (int i = 0; i < size_; ++i) {
      if (i % kKvBlockSize == 0) {
        ScaleOf(i) = KvScale(type_, elements + i, std::min(kKvBlockSize, size_ - i));
      }
      const int stored = KvLevel(type_, elements[i], ScaleOf(i)) + KvLevelBound(type_);
      bytes_[i * bits() / 8] |= stored << (i * bits() % 8);
    }
  }

  float operator[](int i) const {
    if (type_ == KvType::kF16) return reinterpret_cast<const Float16*>(bytes_)[i].ToFloat();
    const int stored = bytes_[i * bits() / 8] >> (i * bits() % 8) & ((1 << bits()) - 1);
    const auto level = static_cast<float>(stored - KvLevelBound(type_));
    return Float16::FromFloat(level * ScaleOf(i).ToFloat()).ToFloat();
  }

 private:
  int bits() const { return static_cast<int>(type_); }
  Float16& ScaleOf(int i) const {
    return reinterpret_cast<Float16*>(bytes_ + KvElementBytes(type_, size_))[i / kKvBlockSize];
  }

  KvType type_;
  int size_;
  uint8_t* bytes_;
};

double Dot(const float* left, std::span<const float> right) {
  double sum = 0;
  for (size_t i = 0; i < right.size(); ++i) sum += static_cast<double>(left[i]) * right[i];
  return sum;
}

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

float Gated(Activation activation, double gate, double up) {
  double slope = 1;
  if (activation == Activation::kGelu) slope = kGeluLinear + kGeluCubic * gate * gate;
  if (activation == Activation::kClampedSilu && std::isfinite(gate + up)) {
    slope = kClampedSlope;
    gate = std::min<double>(gate, kClampedLimit);
    up = std::clamp<double>(up, -kClampedLimit, kClampedLimit) + 1;
  }
  return static_cast<float>(gate * Logistic(slope * gate) * up);
}

double Applied(Elementwise operation, double x, double scale, double target) {
  if (!std::isfinite(x)) return std::numeric_limits<double>::quiet_NaN();
  if (operation == Elementwise::kAdd) return target + scale * x;
  if (operation == Elementwise::kTanh) return scale * std::tanh(x);
  return target * Logistic(x) * (operation == Elementwise::kSiluGate ? x : 1);
}

void Rotate(const Rope& rope, int64_t row, Matrix heads) {
  const int64_t pairs = rope.angles.columns / 2;
  const bool adjacent = rope.pairing == RopePairing::kAdjacent;
  for (int64_t head = 0; head < heads.rows; ++head) {
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const double cosine = rope.angles.Row(row)[pair];
      const double sine = rope.angles.Row(row)[pairs + pair];
      float& x = heads.Row(head)[adjacent ? 2 * pair : pair];
      float& y = heads.Row(head)[adjacent ? 2 * pair + 1 : pairs + pair];
      const double rotated_x = x * cosine - y * sine;
      y = static_cast<float>(x * sine + y * cosine);
      x = static_cast<float>(rotated_x);
    }
  }
}

class ReferenceBackend final : public HostBackend {
 public:
  absl::StatusOr<int64_t> ReserveWorkspace(const WorkspaceShape& shape) override {
    decoded_.resize(2 * shape.input_columns);
    weighted_values_.resize(shape.head_size);
    return decoded_.size() * sizeof(float) + weighted_values_.size() * sizeof(double);
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    void* data = std::calloc(std::max<int64_t>(bytes, 1), 1);
    if (data == nullptr) return ResourceExhausted("cannot allocate {}", FormatBytes(bytes));
    return Buffer(static_cast<std::byte*>(data), [](std::byte* memory) { std::free(memory); });
  }

  absl::StatusOr<Weights> LoadWeights(const WeightShape& shape, WeightSource source) override {
    if (!CanDecode(shape.type)) return Unimplemented("no kernel for {} weights", Name(shape.type));
    const int64_t bytes = shape.matrices * shape.rows * RowBytes(shape.type, shape.columns);
    WEFT_ASSIGN_OR_RETURN(Buffer data, Allocate(bytes));
    WEFT_RETURN_IF_ERROR(source(0, std::span(data.get(), bytes)));
    return Weights{shape, std::move(data)};
  }

  void RmsNorm(ConstMatrix input, const float* weight, float epsilon, Matrix output) override {
    for (int64_t row = 0; row < input.rows; ++row) {
      const std::span values(input.Row(row), input.columns);
      const double mean_square = Dot(values.data(), values) / static_cast<double>(input.columns);
      const double root = std::sqrt(mean_square + epsilon);
      for (int64_t i = 0; i < input.columns; ++i) {
        output.Row(row)[i] = static_cast<float>(values[i] / root * weight[i]);
      }
    }
  }

  void Apply(Elementwise operation, ConstMatrix operand, float scale, Matrix target) override {
    for (int64_t i = 0; i < target.rows * target.columns; ++i) {
      target.data[i] =
          static_cast<float>(Applied(operation, operand.data[i], scale, target.data[i]));
    }
  }

  void MatMul(const ProductInput& operand, std::span<const Product> products) override {
    const ConstMatrix input = Normed(operand);
    for (const Product& product : products) {
      for (int64_t column = 0; column < product.output.columns; ++column) {
        const std::span<const float> weights = Decode(*product.weights, column, 0);
        for (int64_t row = 0; row < input.rows; ++row) {
          float& output = product.output.Row(row)[column];
          double sum = Dot(input.Row(row), weights);
          if (product.bias != nullptr) sum += product.bias[column];
          sum *= product.scale;
          output = static_cast<float>(product.accumulate ? output + sum : sum);
        }
      }
    }
  }

  void GatedMatMul(const ProductInput& operand, const Weights& gate, const Weights& up,
                   Activation activation, Matrix output) override {
    const ConstMatrix input = Normed(operand);
    for (int64_t column = 0; column < output.columns; ++column) {
      const std::span<const float> gate_weights = Decode(gate, column, 0);
      const std::span<const float> up_weights = Decode(up, column, 1);
      for (int64_t row = 0; row < input.rows; ++row) {
        output.Row(row)[column] =
            Gated(activation, Dot(input.Row(row), gate_weights), Dot(input.Row(row), up_weights));
      }
    }
  }

  void HeadMatMul(ConstMatrix input, const Weights& stack, Matrix output) override {
    for (int64_t column = 0; column < output.columns; ++column) {
      const std::span<const float> weights = Decode(stack, column, 0);
      const int64_t first = column / stack.shape.rows * stack.shape.columns;
      for (int64_t row = 0; row < input.rows; ++row) {
        output.Row(row)[column] = static_cast<float>(Dot(input.Row(row) + first, weights));
      }
    }
  }

  void Route(ConstMatrix logits, const RoutingRule& rule, const Routes& routes,
             uint32_t* counts) override {
    for (int64_t token = 0; token < logits.rows; ++token) {
      const std::span chosen(routes.experts + token * rule.used, rule.used);
      reference::Route({logits.Row(token), logits.Row(token + 1)}, rule, chosen,
                       routes.weights + token * rule.used);
      for (const int32_t expert : chosen) ++counts[expert];
    }
  }

  void RunExperts(ConstMatrix input, const Routes& routes, const ExpertWeights& experts,
                  Matrix inner, Matrix outputs) override {
    for (int64_t choice = 0; choice < routes.choices(); ++choice) {
      const int64_t matrix = int64_t{routes.experts[choice]} - experts.first;
      if (matrix < 0 || matrix >= experts.count()) continue;
      for (int64_t column = 0; column < inner.columns; ++column) {
        const int64_t row = matrix * inner.columns + column;
        const float* x = input.Row(choice / routes.used);
        inner.Row(choice)[column] =
            Gated(experts.activation, Affine(x, experts.gate, experts.gate_biases, row),
                  Affine(x, experts.up, experts.up_biases, row));
      }
      for (int64_t column = 0; column < outputs.columns; ++column) {
        const int64_t row = matrix * outputs.columns + column;
        outputs.Row(choice)[column] =
            static_cast<float>(Affine(inner.Row(choice), experts.down, experts.down_biases, row));
      }
    }
  }

  void MixExperts(const Mixture& mixture, Matrix residual) override {
    const int used = mixture.routes.used;
    for (int64_t token = 0; token < residual.rows; ++token) {
      const double factor = mixture.shared_gates ? Sigmoid(mixture.shared_gates[token]) : 1;
      for (int64_t column = 0; column < residual.columns; ++column) {
        double sum = 0;
        for (int64_t choice = token * used; choice < (token + 1) * used; ++choice) {
          sum += double{mixture.routes.weights[choice]} * mixture.outputs.Row(choice)[column];
        }
        if (mixture.shared.data != nullptr) sum += factor * mixture.shared.Row(token)[column];
        float& value = residual.Row(token)[column];
        value = static_cast<float>(value + mixture.scale * sum);
      }
    }
  }

  void RopeAndStore(const Rope& rope, Matrix queries, Matrix keys, ConstMatrix values,
                    const KvCache& cache) override {
    CopyPages(cache);
    for (const SequenceRows& sequence : BatchOf(cache)) {
      for (int64_t i = 0; i < sequence.rows; ++i) {
        const int64_t row = sequence.first_row + i;
        const int64_t position = sequence.first_position + i;
        Rotate(rope, row, queries.Rows(row, 1).Reshaped(cache.head_size));
        Rotate(rope, row, keys.Rows(row, 1).Reshaped(cache.head_size));
        for (int64_t head = 0; head < cache.kv_heads; ++head) {
          const int64_t column = head * cache.head_size;
          CachedVector(cache, sequence, position, head).Write(keys.Row(row) + column);
          if (cache.latent_size > 0) continue;
          CachedVector(cache, sequence, position, cache.kv_heads + head)
              .Write(values.Row(row) + column);
        }
      }
    }
  }

  void Attention(ConstMatrix queries, const KvCache& cache, const AttentionScores& scores,
                 Matrix output) override {
    const int64_t heads = queries.columns / cache.head_size;
    for (const SequenceRows& sequence : BatchOf(cache)) {
      for (int64_t i = 0; i < sequence.rows; ++i) {
        for (int64_t head = 0; head < heads; ++head) {
          const int64_t index = (sequence.first_row + i) * heads + head;
          const double sink =
              scores.sinks ? scores.sinks[head] : -std::numeric_limits<double>::infinity();
          Attend(queries.data + index * cache.head_size, cache, sequence,
                 head / (heads / cache.kv_heads), sequence.first_position + i, scores, sink,
                 output.data + index * cache.value_size());
        }
      }
    }
  }

  void RunDeltaNet(const DeltaNet& layer, const DeltaNetInputs& inputs, Matrix output) override {
    CopyStates(layer);
    for (const SequenceRows& sequence : trail()) {
      reference::RunDeltaNet(layer, inputs, sequence, output);
    }
  }

  // Each row reads its own.
  int64_t PagesRead() const override {
    int64_t pages = 0;
    for (const SequenceRows& sequence : batch()) {
      for (int64_t i = 0; i < sequence.rows; ++i)
        pages += (sequence.first_position + i) / kPageTokens + 1;
    }
    return pages;
  }

 private:
  // One row of `weights`, in the first or second half of the workspace. A stack's rows count on
  // from one matrix to the next.
  std::span<const float> Decode(const Weights& weights, int64_t row, int half) {
    const auto [type, rows, columns, matrices, residence] = weights.shape;
    const std::span<float> values = std::span(decoded_).subspan(half * columns, columns);
    DecodeRow(type, weights.data.get() + row * RowBytes(type, columns), values);
    return values;
  }

  double Affine(const float* input, const Weights& weights, const float* biases, int64_t row) {
    return Dot(input, Decode(weights, row, 0)) + (biases != nullptr ? biases[row] : 0);
  }

  void Attend(const float* query, const KvCache& cache, const SequenceRows& sequence,
              int64_t kv_head, int64_t last_position, const AttentionScores& scores, double sink,
              float* output) {
    const int size = cache.head_size;
    const auto score = [&](int64_t position) {
      const CachedVector key(cache, sequence, position, kv_head);
      double sum = 0;
      for (int i = 0; i < size; ++i) sum += static_cast<double>(query[i]) * key[i];
      sum *= scores.scale;
      return scores.soft_cap == 0 ? sum : scores.soft_cap * std::tanh(sum / scores.soft_cap);
    };
    const int64_t first_position =
        scores.window == 0 ? 0 : std::max<int64_t>(0, last_position + 1 - scores.window);
    double maximum = sink;
    for (int64_t position = first_position; position <= last_position; ++position) {
      maximum = std::max(maximum, score(position));
    }
    double total = std::exp(sink - maximum);
    const int skipped = size - cache.value_size();
    std::fill(weighted_values_.begin(), weighted_values_.end(), 0);
    for (int64_t position = first_position; position <= last_position; ++position) {
      const double weight = std::exp(score(position) - maximum);
      const CachedVector value(cache, sequence, position,
                               cache.latent_size > 0 ? 0 : cache.kv_heads + kv_head);
      for (int i = skipped; i < size; ++i) weighted_values_[i] += weight * value[i];
      total += weight;
    }
    for (int i = skipped; i < size; ++i)
      *output++ = static_cast<float>(weighted_values_[i] / total);
  }

  std::vector<float> decoded_;
  std::vector<double> weighted_values_;
};

}  // namespace

std::unique_ptr<Backend> MakeReferenceBackend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace weft
