// The single-threaded kernels of one instruction set, and their operands. simd/ is compiled once
// for each set, and its table is the only way in.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/activation.h"
#include "base/float16.h"
#include "base/tensor_type.h"
#include "kernels/experts.h"
#include "kernels/host/logit_loops.h"
#include "kernels/views.h"

namespace weft::cpu {

// Weights are multiplied a panel of rows at a time, by at most kPassTokens tokens.
inline constexpr int kPanelRows = 16;
inline constexpr int kPassTokens = 128;

// 32 consecutive activations of a token, as scale * level. The sums let mul_mat_q apply a format's
// minimum or middle level once for a block.
struct alignas(64) ActivationBlock {
  static constexpr int kSize = 32;

  int8_t levels[kSize];  // Never -128.
  float scale;
  float sum;           // Of the rounded activations.
  float half_sums[2];  // The same for each 16 of them.
  // What centres weights that have such a middle level, in the instruction set's own form.
  uint32_t offset_for_8;
  uint32_t offset_for_128;
  uint32_t offsets_for_32[2];  // For each half.
};

struct TokenSet {
  uint64_t words[kPassTokens / 64];  // Token t is bit t % 64 of word t / 64.

  // Threads may add tokens at once.
  void Add(int token) {
    __atomic_fetch_or(&words[token / 64], uint64_t{1} << (token % 64), __ATOMIC_RELAXED);
  }
};

// A pass's activations for mul_mat_q. An outlier makes its block coarse, and a few such blocks hold
// most of the rounding error. They get a remainder: a second block, of what the first one lost.
struct QuantizedPass {
  int tokens;
  ActivationBlock* blocks;      // [block][token].
  ActivationBlock* remainders;  // Likewise, where there is one.
  TokenSet* has_remainder;      // [block].
};

// The operands of one panel's product with one pass of tokens.
struct PanelProduct {
  TensorType type;
  const std::byte* panel;
  int64_t columns;
  int tokens;
  const float* inputs;      // [token][column].
  QuantizedPass quantized;  // The inputs again, if the kernel reads blocks.
};

struct alignas(64) PanelSums {
  float tokens[kPassTokens][kPanelRows];
};

// Where a panel's sums go: some columns of a matrix.
struct PanelOutput {
  float* data;
  int64_t stride;
  int tokens;
  int columns;                    // Fewer than kPanelRows in a matrix's last panel.
  const int32_t* rows = nullptr;  // Each token's. Without them, token t has row t.

  float* Row(int token) const { return data + (rows == nullptr ? token : rows[token]) * stride; }
};

// What joins a panel's two sums. It has both biases or neither.
struct PanelGate {
  Activation activation = Activation::kSilu;
  const float* gate_bias = nullptr;
  const float* up_bias = nullptr;
};

// A layout of weights, and the product that reads it.
struct PanelKernel {
  // Turns kPanelRows rows in GGUF's layout into a panel of the same size. Null if they are one.
  void (*pack)(const std::byte* rows, int64_t row_bytes, std::byte* panel);
  void (*multiply)(const PanelProduct& product, PanelSums& sums);
  bool reads_blocks;
};

// Keys from i * kSplitKeys on get a softmax of their own, and a row's splits merge in order.
inline constexpr int kSplitKeys = 4 * kPageTokens;
inline constexpr int kTileRows = 48;
inline constexpr int kHeadSizeMultiple = 8;
inline constexpr int kMaxHeadSize = 576;
// A tile of siblings may be larger, since each tile reads what they share.
inline constexpr int kMostSiblingRows = 256;
inline constexpr int kMostTileElements = 128 * 128;  // Of any tile's queries.

// One KV head. In each page it has a tile of keys and then one of values. As f16, keys are
// [element][position], so that a vector holds neighbouring positions, and values are
// [position][element]. A latent head has only the keys.
struct CachedHead {
  std::byte* data;  // In page 0.
  int64_t page_bytes;
  int tile_bytes;
  int size;
  KvType type;
  int latent_size = 0;

  int value_size() const { return latent_size > 0 ? latent_size : size; }
  std::byte* Keys(int32_t page) const { return data + page * page_bytes; }
  std::byte* Values(int32_t page) const { return Keys(page) + tile_bytes; }
};

// Queries that read one CachedHead. Its tokens are one sequence's, or one of each of some siblings.
// Their row r is head r % group of token r / group, and a tile is consecutive rows.
struct QueryTile {
  CachedHead head;
  const SequenceRows* sequences;
  bool siblings;
  const float* queries;    // Row 0.
  float* output;           // Likewise.
  int64_t token_stride;    // Of the queries.
  int64_t first_position;  // Of row 0.
  int group;
  int64_t first_row;
  int rows;
  AttentionScores scores;  // Its sinks start with row 0's.
};

// A tile's softmax over some keys: sums of exp(score - maximum), alone and times the values.
struct alignas(64) PartialAttention {
  float maximum[kMostSiblingRows];
  float total[kMostSiblingRows];
  float values[kMostTileElements];  // [row][value size].
};

struct alignas(64) AttentionScratch {
  float queries[kMostTileElements];
  float scores[kTileRows][kPageTokens];
  // A quantized page as f16, or a latent one's values.
  Float16 keys[kPageTokens * kMaxHeadSize];
  Float16 values[kPageTokens * kMaxHeadSize];
  int64_t pages_read;
};

// DeltaNet's heads are multiples of kDeltaStrip, and a head's memory is [strip of the value]
// [key's element][element of the strip].
inline constexpr int kDeltaStrip = 16;
inline constexpr int kMostDeltaHeadSize = 256;

// One head's channels at one token.
struct Convolution {
  const float* inputs;  // Of the first tap.
  int64_t input_stride;
  const float* weights;
  int64_t weight_stride;
  int taps;
  int size;
  float length;  // To scale the result to, or 0 to leave it.
  float epsilon;
};

// One token of one value head.
struct DeltaToken {
  const float* query;
  const float* key;
  const float* value;
  float retention;
  float strength;
  float* output;
};

struct KernelTable {
  // Every type that DecodeRow knows has a kernel.
  PanelKernel (*panel_kernel)(TensorType type, bool mul_mat_q);
  // Threads may add different tokens at once to a pass, whose sets start empty.
  void (*quantize)(const float* row, int64_t columns, int token, const QuantizedPass& pass);
  void (*store)(const PanelSums& sums, const float* bias, float scale, bool accumulate,
                const PanelOutput& output);
  void (*store_gated)(const PanelSums& gate, const PanelSums& up, const PanelGate& rule,
                      const PanelOutput& output);

  void (*rms_norm)(const float* input, const float* weight, float epsilon, int64_t columns,
                   float* output);
  void (*apply)(Elementwise operation, const float* operand, float scale, int64_t count,
                float* target);
  void (*rotate)(RopePairing pairing, const float* angles, int64_t pairs, float* head);
  // `shared_factor` is the sigmoid of the token's gate, or 1.
  void (*mix)(const Mixture& mixture, int64_t token, float shared_factor, float* residual);

  // For f16. A latent head has no `value`.
  void (*cache)(const float* key, const float* value, int32_t page, int slot,
                const CachedHead& head);
  // These two leave alone the rows that see none of the split, but attending to split 0 starts
  // every row, if only with an empty sum.
  void (*attend)(const QueryTile& tile, int64_t split, AttentionScratch& scratch,
                 PartialAttention& partial);
  void (*merge)(const QueryTile& tile, int64_t split, const PartialAttention& partial,
                PartialAttention& merged);
  void (*normalize)(const QueryTile& tile, const PartialAttention& merged);

  void (*convolve)(const Convolution& convolution, float* output);
  // Unless it `commits`, the memory stays as it was.
  void (*delta_rule)(const DeltaToken* tokens, int count, int size, bool commits, float* memory);

  LogitLoops logits;
};

// Each is built only for its architecture, and needs the features that instruction_set.cc checks.
namespace portable {
const KernelTable& Kernels();
}
namespace avx2 {
const KernelTable& Kernels();
}
namespace avx_vnni {
const KernelTable& Kernels();
}
namespace avx512_bw {
const KernelTable& Kernels();
}
namespace avx512 {
const KernelTable& Kernels();
}
namespace neon {
const KernelTable& Kernels();
}

}  // namespace weft::cpu
