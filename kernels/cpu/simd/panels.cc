// The kernel for each type of weights, and what happens to a panel's sums.

#include <algorithm>

#include "kernels/cpu/simd/formats.h"
#include "kernels/cpu/simd/gemm.h"
#include "kernels/cpu/simd/grid_mul_mat_q.h"
#include "kernels/cpu/simd/interleave.h"
#include "kernels/cpu/simd/k_formats.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/math.h"
#include "kernels/cpu/simd/mul_mat_q.h"
#include "kernels/cpu/simd/table_formats.h"
#include "kernels/quant/codec.h"
#include "kernels/quant/iq1_m.h"
#include "kernels/quant/iq1_s.h"
#include "kernels/quant/iq2_s.h"
#include "kernels/quant/iq2_xs.h"
#include "kernels/quant/iq2_xxs.h"
#include "kernels/quant/iq3_s.h"
#include "kernels/quant/iq3_xxs.h"

namespace weft::cpu::WEFT_ISA {
namespace {

// Interleaving floats transposes them, so a panel is the right-hand side of a Gemm as it stands.
template <typename Element>
void MultiplyFloats(const PanelProduct& product, PanelSums& sums) {
  Gemm<Element>{.a = {product.inputs, product.columns},
                .b = {reinterpret_cast<const Element*>(product.panel), kPanelRows},
                .c = {reinterpret_cast<float*>(&sums), kPanelRows},
                .rows = product.tokens,
                .width = kPanelRows,
                .depth = product.columns,
                .lookahead = kPrefetchBytes / sizeof(Element)}
      .Run();
}

template <typename Element>
constexpr PanelKernel FloatKernel() {
  constexpr size_t kWordsBegin = sizeof(Element) == 4 ? 0 : sizeof(Element);
  return {Interleave<Element, kWordsBegin>, MultiplyFloats<Element>, false};
}

// Serves any format, from GGUF's layout, with the bits that its decoded F32 copy would give.
void DecodeAndMultiply(const PanelProduct& product, PanelSums& sums) {
  constexpr int64_t kDepth = 256;  // Whole blocks of every format.
  alignas(64) float rows[kPanelRows][kDepth];
  alignas(64) float tile[kDepth][kPanelRows];
  const int64_t row_bytes = RowBytes(product.type, product.columns);
  for (int64_t first = 0; first < product.columns; first += kDepth) {
    const int64_t depth = std::min(kDepth, product.columns - first);
    const std::byte* blocks = product.panel + RowBytes(product.type, first);
    for (int row = 0; row < kPanelRows; ++row) {
      DecodeRow(product.type, blocks + row * row_bytes, std::span(rows[row], depth));
    }
    InterleaveUnits<4>(reinterpret_cast<const std::byte*>(rows), sizeof(rows[0]),
                       depth * sizeof(float), reinterpret_cast<std::byte*>(tile));
    Gemm<float>{.a = {product.inputs + first, product.columns},
                .b = {reinterpret_cast<const float*>(tile), kPanelRows},
                .c = {reinterpret_cast<float*>(&sums), kPanelRows},
                .rows = product.tokens,
                .width = kPanelRows,
                .depth = depth,
                .accumulate = first > 0}
        .Run();
  }
}

struct TunedKernel {
  TensorType type;
  PanelKernel kernel;
};

constexpr TunedKernel kTunedKernels[] = {
    {TensorType::kF32, FloatKernel<float>()},
    {TensorType::kF16, FloatKernel<Float16>()},
    {TensorType::kBF16, FloatKernel<BFloat16>()},
    {TensorType::kQ4_0, MulMatQ<Q4_0>::Kernel()},
    {TensorType::kQ4_1, MulMatQ<Q4_1>::Kernel()},
    {TensorType::kQ5_0, MulMatQ<Q5_0>::Kernel()},
    {TensorType::kQ5_1, MulMatQ<Q5_1>::Kernel()},
    {TensorType::kQ8_0, MulMatQ<Q8_0>::Kernel()},
    {TensorType::kQ2_K, MulMatQ<Q2_K>::Kernel()},
    {TensorType::kQ3_K, MulMatQ<Q3_K>::Kernel()},
    {TensorType::kQ4_K, MulMatQ<Q4_K>::Kernel()},
    {TensorType::kQ5_K, MulMatQ<Q5_K>::Kernel()},
    {TensorType::kQ6_K, MulMatQ<Q6_K>::Kernel()},
    {TensorType::kIQ4_NL, MulMatQ<IQ4_NL>::Kernel()},
    {TensorType::kIQ4_XS, MulMatQ<IQ4_XS>::Kernel()},
    {TensorType::kMXFP4, MulMatQ<MXFP4>::Kernel()},
    {TensorType::kIQ3_XXS, GridMulMatQ<quant::IQ3_XXS>::Kernel()},
    {TensorType::kIQ3_S, GridMulMatQ<quant::IQ3_S>::Kernel()},
    {TensorType::kIQ2_XXS, GridMulMatQ<quant::IQ2_XXS>::Kernel()},
    {TensorType::kIQ2_XS, GridMulMatQ<quant::IQ2_XS>::Kernel()},
    {TensorType::kIQ2_S, GridMulMatQ<quant::IQ2_S>::Kernel()},
    {TensorType::kIQ1_S, GridMulMatQ<quant::IQ1_S>::Kernel()},
    {TensorType::kIQ1_M, GridMulMatQ<quant::IQ1_M>::Kernel()},
};

// Stores value(token, column, count, old values) for each vector of `output`, which is a copy so
// that it can stay in registers.
template <typename Value>
WEFT_INLINE void StoreEach(const PanelOutput output, Value value) {
  for (int token = 0; token < output.tokens; ++token) {
    float* row = output.Row(token);
    // For the next panel. Rows are too many and too far apart for the hardware's prefetchers.
    __builtin_prefetch(row + 2 * kPanelRows - 1, /*write=*/1, /*locality=*/2);
    if (output.columns == kPanelRows) [[likely]] {
      WEFT_UNROLL
      for (int i = 0; i < kPanelRows; i += kLanes) Store(value(token, i, kLanes, row + i), row + i);
      continue;
    }
    for (int i = 0; i < output.columns; i += kLanes) {
      const int count = output.columns - i;
      StoreUpTo(count, value(token, i, count, row + i), row + i);
    }
  }
}

}  // namespace

PanelKernel PanelKernelFor(TensorType type, bool mul_mat_q) {
  for (const TunedKernel& tuned : kTunedKernels) {
    if (tuned.type == type && (mul_mat_q || !tuned.kernel.reads_blocks)) return tuned.kernel;
  }
  return {nullptr, DecodeAndMultiply, false};
}

void StoreSums(const PanelSums& sums, const float* bias, float scale, bool accumulate,
               const PanelOutput& output) {
  StoreEach(output,
            [&sums, bias, scale, accumulate](int token, int i, int count, const float* old) {
              Floats sum = LoadFloats(&sums.tokens[token][i]);
              if (bias != nullptr) sum += LoadUpTo(count, bias + i);
              sum *= scale;
              return accumulate ? sum + LoadUpTo(count, old) : sum;
            });
}

void StoreGatedSums(const PanelSums& gate, const PanelSums& up, const PanelGate& rule,
                    const PanelOutput& output) {
  StoreEach(output, [&gate, &up, rule](int token, int i, int count, const float*) {
    Floats gate_sum = LoadFloats(&gate.tokens[token][i]);
    Floats up_sum = LoadFloats(&up.tokens[token][i]);
    if (rule.gate_bias != nullptr) {
      gate_sum += LoadUpTo(count, rule.gate_bias + i);
      up_sum += LoadUpTo(count, rule.up_bias + i);
    }
    return Activate(rule.activation, gate_sum, up_sum);
  });
}

}  // namespace weft::cpu::WEFT_ISA
