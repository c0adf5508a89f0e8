#include "kernels/cpu/simd/kernels.h"

namespace weft::cpu::WEFT_ISA {

[[gnu::flatten]] float Largest(const float* logits, int64_t count) {
  return LargestLogit(logits, count);
}

[[gnu::flatten]] TokenWeight Weigh(const float* logits, int64_t count, float largest,
                                   float halvings, TokenWeight* weights) {
  return WeighLogits(logits, count, largest, halvings, weights);
}

}  // namespace weft::cpu::WEFT_ISA
