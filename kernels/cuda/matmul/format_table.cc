#include "kernels/cuda/matmul/format_table.h"

#include "kernels/cuda/matmul/repack.h"
#include "kernels/quant/floats.h"

namespace weft::cuda::matmul {
namespace {

template <typename Block, typename Format = Grid<Block>>
constexpr FormatEntry EntryOf(TensorType type) {
  return {type, Format::kSpanBytes, Format::SpanOffset, RepackStrip<Block, Format>,
          KernelsOf<Format>};
}

constexpr FormatEntry kFormats[] = {
    EntryOf<quant::F32, F16>(TensorType::kF32),
    EntryOf<quant::F16, F16>(TensorType::kF16),
    EntryOf<quant::BF16, F16>(TensorType::kBF16),
    EntryOf<quant::Q4_0, Q4_0>(TensorType::kQ4_0),
    EntryOf<quant::Q4_1, Q4_1>(TensorType::kQ4_1),
    EntryOf<quant::Q5_0, Q5_0>(TensorType::kQ5_0),
    EntryOf<quant::Q5_1, Q5_1>(TensorType::kQ5_1),
    EntryOf<quant::Q8_0, Q8_0>(TensorType::kQ8_0),
    EntryOf<quant::Q2_K, Q2_K>(TensorType::kQ2_K),
    EntryOf<quant::Q3_K, Q3_K>(TensorType::kQ3_K),
    EntryOf<quant::Q4_K, Q4_K>(TensorType::kQ4_K),
    EntryOf<quant::Q5_K, Q5_K>(TensorType::kQ5_K),
    EntryOf<quant::Q6_K, Q6_K>(TensorType::kQ6_K),
    EntryOf<quant::IQ4_NL, IQ4_NL>(TensorType::kIQ4_NL),
    EntryOf<quant::IQ4_XS, IQ4_XS>(TensorType::kIQ4_XS),
    EntryOf<quant::MXFP4, MXFP4>(TensorType::kMXFP4),
    EntryOf<quant::IQ3_XXS>(TensorType::kIQ3_XXS),
    EntryOf<quant::IQ3_S>(TensorType::kIQ3_S),
    EntryOf<quant::IQ2_XXS>(TensorType::kIQ2_XXS),
    EntryOf<quant::IQ2_XS>(TensorType::kIQ2_XS),
    EntryOf<quant::IQ2_S>(TensorType::kIQ2_S),
    EntryOf<quant::IQ1_S>(TensorType::kIQ1_S),
    EntryOf<quant::IQ1_M>(TensorType::kIQ1_M),
};

}  // namespace

const FormatEntry* FindFormat(TensorType type) {
  for (const FormatEntry& entry : kFormats) {
    if (entry.type == type) return &entry;
  }
  return nullptr;
}

}  // namespace weft::cuda::matmul
