// The arithmetic of a gated DeltaNet layer. Every token takes the same path, a lane to each element
// of a value, so a prompt has the bits of decoding.

#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/math.h"

namespace weft::cpu::WEFT_ISA {
namespace {

static_assert(kDeltaStrip == kStrips * kLanes);

// Sums of a strip's rows in four parts, so that the additions do not wait for each other.
struct StripSums {
  static constexpr int kParts = 4;

  WEFT_INLINE Floats Total(int vector) const {
    return (parts[0][vector] + parts[1][vector]) + (parts[2][vector] + parts[3][vector]);
  }

  Floats parts[kParts][kStrips];
};

// The sum over a strip's rows of weights[row] * cell(row, vector).
template <typename Cell>
WEFT_INLINE StripSums SumRows(const float* weights, int size, Cell cell) {
  StripSums sums = {};
  for (int first = 0; first < size; first += StripSums::kParts) {
    WEFT_UNROLL
    for (int part = 0; part < StripSums::kParts; ++part) {
      const Floats weight = Broadcast(weights[first + part]);
      WEFT_UNROLL
      for (int v = 0; v < kStrips; ++v) {
        sums.parts[part][v] = Fma(weight, cell(first + part, v), sums.parts[part][v]);
      }
    }
  }
  return sums;
}

// The strip of the memory for the value's elements from `first` on.
void AdvanceStrip(const DeltaToken token, int size, int first, const float* from, float* to) {
  const auto before = [from](int row, int v) {
    return LoadFloats(from + row * kDeltaStrip + v * kLanes);
  };
  const StripSums recalled = SumRows(token.key, size, before);
  Floats corrections[kStrips];
  WEFT_UNROLL
  for (int v = 0; v < kStrips; ++v) {
    const Floats value = LoadFloats(token.value + first + v * kLanes);
    corrections[v] = token.strength * (value - token.retention * recalled.Total(v));
  }
  const StripSums answer = SumRows(token.query, size, [&](int row, int v) {
    const Floats cell =
        Fma(Broadcast(token.key[row]), corrections[v], token.retention * before(row, v));
    Store(cell, to + row * kDeltaStrip + v * kLanes);
    return cell;
  });
  if (token.output == nullptr) return;
  WEFT_UNROLL
  for (int v = 0; v < kStrips; ++v) Store(answer.Total(v), token.output + first + v * kLanes);
}

}  // namespace

void Convolve(const Convolution& convolution, float* output) {
  const auto [inputs, input_stride, weights, weight_stride, taps, size, length, epsilon] =
      convolution;
  SumInParts squares = {};
  for (int i = 0; i < size; i += kLanes) {
    Floats sum = {};
    for (int tap = 0; tap < taps; ++tap) {
      sum = Fma(LoadFloats(inputs + tap * input_stride + i),
                LoadFloats(weights + tap * weight_stride + i), sum);
    }
    const Floats x = Silu(sum);
    squares.Parts(i) = Fma(x, x, squares.Parts(i));
    Store(x, output + i);
  }
  if (length == 0) return;
  const float total = squares.Total();
  const float scale = length / __builtin_sqrtf(total + epsilon) + total * 0;
  for (int i = 0; i < size; i += kLanes) Store(LoadFloats(output + i) * scale, output + i);
}

// A strip stays in the first cache for all the tokens.
void DeltaRule(const DeltaToken* tokens, int count, int size, bool commits, float* memory) {
  alignas(64) float copy[kMostDeltaHeadSize * kDeltaStrip];
  for (int first = 0; first < size; first += kDeltaStrip) {
    float* strip = memory + first * size;
    float* to = commits ? strip : copy;
    for (int i = 0; i < count; ++i) AdvanceStrip(tokens[i], size, first, i == 0 ? strip : to, to);
  }
}

}  // namespace weft::cpu::WEFT_ISA
