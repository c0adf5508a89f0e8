#include "kernels/cpu/simd/kernels.h"

namespace weft::cpu::WEFT_ISA {

const KernelTable& Kernels() {
  static constexpr KernelTable kTable = {
      .panel_kernel = PanelKernelFor,
      .quantize = Quantize,
      .store = StoreSums,
      .store_gated = StoreGatedSums,
      .rms_norm = RmsNorm,
      .apply = Apply,
      .rotate = Rotate,
      .mix = Mix,
      .cache = Cache,
      .attend = Attend,
      .merge = Merge,
      .normalize = Normalize,
      .convolve = Convolve,
      .delta_rule = DeltaRule,
      .logits = {Largest, Weigh},
  };
  return kTable;
}

}  // namespace weft::cpu::WEFT_ISA
