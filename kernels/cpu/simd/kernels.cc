#include "kernels/cpu/simd/kernels.h"

namespace weft::cpu::WEFT_ISA {

const KernelTable& Kernels() {
  static constexpr KernelTable kTable = {
      .panel_kernel = PanelKernelFor,
      .quantize = Quantize,
      .store = StoreSums,
      .store_gated = StoreGatedSums,
      .rms_norm = RmsNorm,
      .rotate = Rotate,
      .mix = Mix,
      .cache = Cache,
      .attend = Attend,
      .merge = Merge,
      .normalize = Normalize,
      .logits = {Largest, Weigh},
  };
  return kTable;
}

}  // namespace weft::cpu::WEFT_ISA
