// The kernels that work on one row of activations.

#include <cstdint>

#include "kernels/cpu/simd/dots.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/math.h"

namespace weft::cpu::WEFT_ISA {
namespace {

// A block gets a remainder if its scale is this many times the mean of its row's. In SmolLM2-135M,
// ratios of 3 and 2 pick 3% and 8% of the blocks, which cause 55% and 73% of the KL divergence.
constexpr float kCoarseRatio = 2.5F;

void QuantizeBlock(const float* values, ActivationBlock& block) {
  constexpr int kVectors = ActivationBlock::kSize / kLanes;
  // Compared as integers, NaN is the largest magnitude, so it reaches the scale and every output.
  Ints magnitudes = {};
  WEFT_UNROLL
  for (int i = 0; i < kVectors; ++i) {
    magnitudes = Max(magnitudes, Load<Ints>(values + i * kLanes) & INT32_MAX);
  }
  const float largest = reinterpret_cast<Floats>(MaxOfLanes(magnitudes))[0];
  const float scale = largest * (1.0F / 127);
  const Floats inverse = Broadcast(largest > 0x1p-120F ? 127 / largest : 0);

  Words levels[kVectors];
  Words halves[2] = {};
  WEFT_UNROLL
  for (int i = 0; i < kVectors; ++i) {
    const Floats sum = Fma(LoadFloats(values + i * kLanes), inverse, Broadcast(kRounder));
    levels[i] = reinterpret_cast<Words>(sum) - reinterpret_cast<Words>(Broadcast(kRounder));
    halves[2 * i / kVectors] += levels[i];
  }
  StoreAsBytes(levels, block.levels);

  const auto scaled = [scale](uint32_t sum) {
    return scale * static_cast<float>(static_cast<int32_t>(sum));
  };
  uint32_t first = 0;  // The sum of the first two of every four levels.
  uint32_t last = 0;
  WEFT_UNROLL
  for (int half = 0; half < 2; ++half) {
    const Words pairs = SumOfLanes<4>(halves[half] + SwapLanes<1>(halves[half]));
    block.half_sums[half] = scaled(pairs[0] + pairs[2]);
    block.offsets_for_32[half] = OffsetFor(32, pairs[0], pairs[2]);
    first += pairs[0];
    last += pairs[2];
  }
  block.scale = scale;
  block.sum = scaled(first + last);
  block.offset_for_8 = OffsetFor(8, first, last);
  block.offset_for_128 = OffsetFor(128, first, last);
}

void RotateHalves(const float* cosines, const float* sines, int64_t pairs, float* head) {
  for (int64_t i = 0; i < pairs; i += kLanes) {
    const int64_t count = pairs - i;
    const Floats cosine = LoadUpTo(count, cosines + i);
    const Floats sine = LoadUpTo(count, sines + i);
    const Floats x = LoadUpTo(count, head + i);
    const Floats y = LoadUpTo(count, head + pairs + i);
    StoreUpTo(count, x * cosine - y * sine, head + i);
    StoreUpTo(count, y * cosine + x * sine, head + pairs + i);
  }
}

void RotateAdjacent(const float* cosines, const float* sines, int64_t pairs, float* head) {
  for (int64_t i = 0; i < pairs; i += kLanes) {
    const Floats cosine = LoadUpTo(pairs - i, cosines + i);
    const Floats sine = LoadUpTo(pairs - i, sines + i);
    const auto rotate = [&](int64_t first, Floats cosine_twice, Floats signed_sine) {
      const int64_t count = 2 * pairs - first;
      if (count <= 0) return;
      const Floats xy = LoadUpTo(count, head + first);
      StoreUpTo(count, xy * cosine_twice + SwapLanes<1>(xy) * signed_sine, head + first);
    };
    const auto first_half = [](int lane) { return lane / 2 + lane % 2 * kLanes; };
    const auto last_half = [](int lane) { return (kLanes + lane) / 2 + lane % 2 * kLanes; };
    rotate(2 * i, Shuffle(cosine, cosine, first_half), Shuffle(-sine, sine, first_half));
    rotate(2 * i + kLanes, Shuffle(cosine, cosine, last_half), Shuffle(-sine, sine, last_half));
  }
}

// x * 0 keeps an infinity from saturating.
WEFT_INLINE Floats Applied(Elementwise operation, Floats x, float scale, Floats target) {
  if (operation == Elementwise::kAdd) return target + scale * x;
  if (operation == Elementwise::kTanh) return scale * Tanh(x) + x * 0;
  if (operation == Elementwise::kSiluGate) return target * Silu(x);
  return target / OnePlusExp(-x) + x * 0;
}

}  // namespace

void Quantize(const float* row, int64_t columns, int token, const QuantizedPass& pass) {
  constexpr int kSize = ActivationBlock::kSize;
  const int64_t count = columns / kSize;
  float scales = 0;
  for (int64_t i = 0; i < count; ++i) {
    ActivationBlock& block = pass.blocks[i * pass.tokens + token];
    QuantizeBlock(row + i * kSize, block);
    scales += block.scale;
  }
  const float coarse = kCoarseRatio * scales / static_cast<float>(count);
  for (int64_t i = 0; i < count; ++i) {
    const ActivationBlock& block = pass.blocks[i * pass.tokens + token];
    if (!(block.scale > coarse)) continue;
    float lost[kSize];
    for (int j = 0; j < kSize; ++j) {
      lost[j] = row[i * kSize + j] - block.scale * static_cast<float>(block.levels[j]);
    }
    QuantizeBlock(lost, pass.remainders[i * pass.tokens + token]);
    pass.has_remainder[i].Add(token);
  }
}

void RmsNorm(const float* input, const float* weight, float epsilon, int64_t columns,
             float* output) {
  SumInParts squares = {};
  for (int64_t first = 0; first < columns; first += kStrips * kLanes) {
    WEFT_UNROLL
    for (int i = 0; i < kStrips * kLanes; i += kLanes) {
      if (first + i >= columns) break;
      const Floats x = LoadUpTo(columns - first - i, input + first + i);
      squares.Parts(i) = Fma(x, x, squares.Parts(i));
    }
  }
  const float mean_square = squares.Total() / static_cast<float>(columns);
  // An infinite mean would otherwise turn the row into zeros.
  const float scale = 1 / __builtin_sqrtf(mean_square + epsilon) + mean_square * 0;
  for (int64_t i = 0; i < columns; i += kLanes) {
    const int64_t count = columns - i;
    StoreUpTo(count, LoadUpTo(count, input + i) * scale * LoadUpTo(count, weight + i), output + i);
  }
}

void Apply(Elementwise operation, const float* operand, float scale, int64_t count, float* target) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const int64_t left = count - i;
    StoreUpTo(left,
              Applied(operation, LoadUpTo(left, operand + i), scale, LoadUpTo(left, target + i)),
              target + i);
  }
}

void Rotate(RopePairing pairing, const float* angles, int64_t pairs, float* head) {
  (pairing == RopePairing::kHalves ? RotateHalves : RotateAdjacent)(angles, angles + pairs, pairs,
                                                                    head);
}

void Mix(const Mixture& mixture, int64_t token, float shared_factor, float* residual) {
  const int used = mixture.routes.used;
  const float* weights = mixture.routes.weights + token * used;
  const ConstMatrix outputs = mixture.outputs.Rows(token * used, used);
  const float* shared = mixture.shared.data == nullptr ? nullptr : mixture.shared.Row(token);
  const float scale = mixture.scale;
  for (int64_t i = 0; i < outputs.columns; i += kLanes) {
    const int64_t count = outputs.columns - i;
    Floats sum = {};
    for (int k = 0; k < used; ++k) sum += weights[k] * LoadUpTo(count, outputs.Row(k) + i);
    if (shared != nullptr) sum += shared_factor * LoadUpTo(count, shared + i);
    StoreUpTo(count, LoadUpTo(count, residual + i) + scale * sum, residual + i);
  }
}

}  // namespace weft::cpu::WEFT_ISA
