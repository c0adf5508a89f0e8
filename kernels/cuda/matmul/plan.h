// The choice of form, tile and split. It changes how fast a product is, and never its bits.
#pragma once

#include <cstdint>

#include "kernels/cuda/matmul/shapes.h"

namespace weft::cuda::matmul {

struct Card {
  Path path = Path::kPortable;
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;
};

// Tokens are dealt out to groups, each of which a block multiplies by its rows.
struct Grouping {
  int group_tokens = 0;  // Up to kMostFewTokens it selects that form, and beyond that a tile.
  int groups = 0;

  int64_t slots() const { return int64_t{groups} * group_tokens; }
};

Grouping GroupDense(Path path, int64_t tokens);
// Enough groups for any routing of `tokens`, each to `used` experts, in a stack of `held`. Their
// width suits choices that spread evenly over `experts`, which is no fewer.
Grouping GroupRouted(Path path, int64_t tokens, int used, int experts, int held);
// A bound on its slots, for any counts up to these.
int64_t MostRoutedSlots(Path path, int64_t choices, int experts);

// The tokens of one launch in which each of `heads` has its own matrix.
int64_t HeadPassTokens(Path path, int heads);
Grouping GroupHeads(Path path, int64_t tokens, int heads);

// As much of a stack in host memory as is on the device at once: whole experts, or tiles of one.
struct Band {
  int experts = 0;
  int strips = 0;  // Of each.
};

// The room for the bands of a pair of stacks.
int64_t BandBytes(int64_t slots, int64_t columns);
// For `experts` of `strips` each, in room for at least a tile.
Band PlanBand(int experts, int strips, int64_t room_strips);

// The products of one launch.
struct Problem {
  Grouping grouping;
  Depth depth = {};
  int strips = 0;
  int span_bytes = 0;  // The format's.
  bool paired = false;
  int64_t partial_bytes = 0;  // The room for split tiles.
};

struct Plan {
  Index3 grid;
  int whole_tiles = 0;
  int split_tiles = 0;
  int blocks_per_tile = 1;  // Of split ones.
  int segments_per_block = 0;
};

Plan PlanProduct(const Card& card, const Problem& problem);

// Room for the splits that are worth making, up to a limit.
int64_t PartialBytes(const Card& card, int64_t tokens, int64_t columns);

}  // namespace weft::cuda::matmul
