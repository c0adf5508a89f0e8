// The kernels of the matrix products, and their arguments.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/matmul/shapes.h"
#include "kernels/cuda/runtime/kernel.h"

namespace weft::cuda::matmul {

// Prepared tokens, each in a slot: its values as f16 in the order of the steps, padded with zeros
// to whole chunks, and the factor that they were divided by. Consecutive slots form a block's
// group.
struct Activations {
  std::byte* values;
  float* factors;
  int group_tokens;  // The form, and so the layout, follows from it.
};

// The tokens that one block multiplies by one expert.
struct Group {
  int expert;
  int tokens;  // 0 if the routing needs fewer groups than it might have.
};

// Routing, sorted by expert. All are null in a dense product.
struct Buckets {
  Group* groups;
  int32_t* slot_of_choice;  // Negative if its expert is not held.
  int32_t* choice_of_slot;
};

// The ids that tokens chose, and which of them are in the stack.
struct Choices {
  const int32_t* ids;
  int count;
  int first_expert;
  int experts;
};

// One block.
struct SortArguments {
  Choices choices;
  Buckets buckets;
  int groups;
  int group_tokens;
};
Kernel<SortArguments> SortKernel(int experts);
inline constexpr int kMostExperts = 4096;  // Their counters are in shared memory.
// Prepare can sort this many by itself, which saves a decode step a launch in every layer.
inline constexpr int kMostUnsortedChoices = kWarpLanes;

// The grid is rows of the input by the rows of the output that each has.
struct PrepareArguments {
  const float* input;
  const float* norm_weight;
  Buckets buckets;
  Choices unsorted;  // If it has ids, this launch fills the buckets.
  int heads;         // Likewise if there are any. The rows are then each token's heads.
  Activations activations;
  int columns;
  int chunks;
  float norm_epsilon;
};
Kernel<PrepareArguments> PrepareKernel(int chunks);

// What becomes of a product's value.
enum class Combine {
  kStore,
  kAdd,   // output += value.
  kGate,  // output = Gated(output, value).
};

// Every Activation is g * sigmoid(g * (linear + cubic * g^2)) * (u + shift), after capping g and
// |u| at `limit`. So no kernel has code for each.
struct Gate {
  float linear;
  float cubic;
  float shift;
  float limit;
};

struct Operand {
  const std::byte* strips;
  const float* row_factors;
  const float* bias;  // For each row of the stack.
  float* output;
  float scale;
  int rows;         // Of one expert.
  int first_strip;  // Where its first is among the launch's: before them, if the launch skips some.
  int first_held;   // Which of the stack's strips `strips` begins with.
  Combine combine;
  Gate gate;
};

inline constexpr int kMostOperands = 3;

// Tiles from `whole_tiles` on are spread over several blocks, which leave each segment's sums in
// `partials` for AddSegments.
struct Split {
  Floats<4>* partials;
  int whole_tiles;
  int blocks_per_tile;
  int segments_per_block;
};

struct ProductArguments {
  Operand operands[kMostOperands];  // Unused ones have a first strip beyond all.
  // The strips of two operands alternate, and the first one's values take the output's place as
  // the second one's gates.
  bool paired;
  bool on_host;  // The strips are in host memory.
  Activations activations;
  Buckets buckets;
  Depth depth;
  Split split;
  int strip_bytes;
  int tokens;
  int groups;
  // Groups of other experts are left out.
  int first_expert;
  int experts;
};
using ProductKernel = Kernel<ProductArguments>;

// The grid is split tiles by octets of a tile.
ProductKernel AddSegmentsKernel();

// The grid is the product's strips by its experts.
struct FetchArguments {
  ProductArguments product;
  const std::byte* stacks[2];
  std::byte* rooms[2];  // Where the product will look for their strips.
};
Kernel<FetchArguments> FetchKernel();

// Writes rows as f16 in the layout of few tokens' activations. The grid is chunks by strips.
struct DequantizeArguments {
  const std::byte* strips;
  std::byte* rows;
  int strip_bytes;
};

// Does the epilogue for sums that cuBLAS made. A block for each token.
struct CombineArguments {
  const float* sums;  // [token][row].
  const float* token_factors;
  Operand operand;
  int first_row;
  int rows;
};
Kernel<CombineArguments> CombineKernel();

struct FormatKernels {
  ProductKernel few_tokens[2];      // For 8 and 16 tokens. The grid is blocks of strips by groups.
  ProductKernel portable_tiles[2];  // For 32 and 64. The grid is blocks.
  ProductKernel hopper_tiles[3];    // For 32, 64 and 128.
  Kernel<DequantizeArguments> dequantize;
};

// instances/ has one for each format.
template <typename Format>
FormatKernels KernelsOf();

}  // namespace weft::cuda::matmul
