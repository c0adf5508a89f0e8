// The entries of KernelTable, which documents them.
#pragma once

#include "kernels/cpu/kernel_table.h"

namespace weft::cpu::WEFT_ISA {

// panels.cc
PanelKernel PanelKernelFor(TensorType type, bool mul_mat_q);
void StoreSums(const PanelSums& sums, const float* bias, float scale, bool accumulate,
               const PanelOutput& output);
void StoreGatedSums(const PanelSums& gate, const PanelSums& up, const PanelGate& rule,
                    const PanelOutput& output);

// rows.cc
void Quantize(const float* row, int64_t columns, int token, const QuantizedPass& pass);
void RmsNorm(const float* input, const float* weight, float epsilon, int64_t columns,
             float* output);
void Apply(Elementwise operation, const float* operand, float scale, int64_t count, float* target);
void Rotate(RopePairing pairing, const float* angles, int64_t pairs, float* head);
void Mix(const Mixture& mixture, int64_t token, float shared_factor, float* residual);

// flash_attention.cc
void Cache(const float* key, const float* value, int32_t page, int slot, const CachedHead& head);
void Attend(const QueryTile& tile, int64_t split, AttentionScratch& scratch,
            PartialAttention& partial);
void Merge(const QueryTile& tile, int64_t split, const PartialAttention& partial,
           PartialAttention& merged);
void Normalize(const QueryTile& tile, const PartialAttention& merged);

// delta_rule.cc
void Convolve(const Convolution& convolution, float* output);
void DeltaRule(const DeltaToken* tokens, int count, int size, bool commits, float* memory);

// logits.cc
float Largest(const float* logits, int64_t count);
TokenWeight Weigh(const float* logits, int64_t count, float largest, float halvings,
                  TokenWeight* weights);

}  // namespace weft::cpu::WEFT_ISA
