#include "kernels/cuda/matmul/plan.h"

#include <algorithm>
#include <bit>

#include "base/units.h"

namespace weft::cuda::matmul {
namespace {

constexpr int64_t kMostPartialBytes = 36 * kMiB;
// It takes a millisecond to cross a bus, beside which its two launches are nothing.
constexpr int64_t kMostBandRoom = 32 * kMiB;
// Enough for a tile on every multiprocessor, and few enough to stay in L2.
constexpr int kHeadPassSlots = 16384;

// What a split costs, in the time that a block takes over a chunk: a segment's sums going through
// L2 and back, and one more kernel. They are estimates from an H100's bandwidth and latency.
constexpr int kChunksPerPartial = 3;
constexpr int kChunksPerLaunch = 3;

int NarrowestGroup(Path path, int64_t tokens) {
  return static_cast<int>(
      std::bit_ceil<uint64_t>(std::clamp<int64_t>(tokens, kOctet, MostBlockTokens(path))));
}

int64_t TilePartialBytes(int group_tokens, int segments) {
  return int64_t{segments} * kTileRows * group_tokens * sizeof(float);
}

// Tiles run in waves of one for each multiprocessor. Those of a last wave that would leave many
// idle are split, over as many blocks as can run at once.
Plan PlanTiles(const Card& card, const Problem& problem) {
  const auto& [group_tokens, groups] = problem.grouping;
  const Depth& depth = problem.depth;
  const int tiles = DivideRoundingUp(problem.strips, kTileStrips) * groups;
  const Plan whole = {.grid = {tiles}, .whole_tiles = tiles};
  const int last_wave = tiles % card.multiprocessors;
  if (last_wave == 0) return whole;
  if (last_wave * TilePartialBytes(group_tokens, depth.segments) > problem.partial_bytes) {
    return whole;
  }

  const TileShape shape = ShapeOfTile(card.path, group_tokens, problem.span_bytes);
  const int resident = std::clamp((card.shared_bytes_per_block + kSharedBytesOfSystem) /
                                      (shape.shared_bytes + kSharedBytesOfSystem),
                                  1, shape.resident);
  const int segments =
      DivideRoundingUp(depth.segments, card.multiprocessors * resident / last_wave);
  const int blocks = DivideRoundingUp(depth.segments, segments);
  const int split_chunks =
      DivideRoundingUp(last_wave * blocks, card.multiprocessors) * segments * depth.segment_chunks +
      kChunksPerPartial * last_wave * depth.segments / card.multiprocessors + kChunksPerLaunch;
  if (split_chunks >= depth.chunks) return whole;
  return {.grid = {tiles - last_wave + last_wave * blocks},
          .whole_tiles = tiles - last_wave,
          .split_tiles = last_wave,
          .blocks_per_tile = blocks,
          .segments_per_block = segments};
}

}  // namespace

Grouping GroupDense(Path path, int64_t tokens) {
  const int group_tokens = NarrowestGroup(path, tokens);
  return {group_tokens, static_cast<int>(DivideRoundingUp(tokens, group_tokens))};
}

// A group holds twice an expert's fair share, so that most experts' weights are read once. Each
// expert that is chosen may leave one group with a single token.
Grouping GroupRouted(Path path, int64_t tokens, int used, int experts, int held) {
  const int64_t choices = tokens * used;
  const int group_tokens =
      NarrowestGroup(path, std::min(tokens, DivideRoundingUp(2 * choices, experts)));
  const int64_t chosen = std::min<int64_t>(held, choices);
  return {group_tokens, static_cast<int>(chosen + (choices - chosen) / group_tokens)};
}

// A group is an octet, or less than four fair shares.
int64_t MostRoutedSlots(Path path, int64_t choices, int experts) {
  const int64_t chosen = std::min<int64_t>(experts, choices);
  return choices + std::clamp(4 * choices, chosen * kOctet, chosen * MostBlockTokens(path));
}

int64_t HeadPassTokens(Path path, int heads) {
  const int64_t group_tokens = MostBlockTokens(path);
  return std::max<int64_t>(kHeadPassSlots / heads / group_tokens, 1) * group_tokens;
}

Grouping GroupHeads(Path path, int64_t tokens, int heads) {
  const Grouping each = GroupDense(path, tokens);
  return {each.group_tokens, heads * each.groups};
}

// A small shape gets no more than its activations do. No type is larger than their f16.
int64_t BandBytes(int64_t slots, int64_t columns) {
  const int64_t row_bytes = int64_t{DepthOf(columns).chunks} * kTokenChunkBytes;
  return std::max(std::min(slots * row_bytes, kMostBandRoom), 2 * kTileRows * row_bytes);
}

Band PlanBand(int experts, int strips, int64_t room_strips) {
  if (room_strips < strips) return {1, static_cast<int>(room_strips / kTileStrips * kTileStrips)};
  return {static_cast<int>(std::min<int64_t>(room_strips / strips, experts)), strips};
}

Plan PlanProduct(const Card& card, const Problem& problem) {
  const auto& [group_tokens, groups] = problem.grouping;
  if (group_tokens > kMostFewTokens) return PlanTiles(card, problem);
  const int block_strips = problem.paired ? 2 : group_tokens / kOctet;
  return {.grid = {DivideRoundingUp(problem.strips, block_strips), groups}};
}

// With a segment's sums at nearly the price of its chunks, half a wave is the most that pays.
int64_t PartialBytes(const Card& card, int64_t tokens, int64_t columns) {
  const int group_tokens = NarrowestGroup(card.path, tokens);
  const int segments = columns >= kMostSegments * kShortestSegment * kChunkColumns
                           ? kMostSegments
                           : DepthOf(columns).segments;
  if (group_tokens <= kMostFewTokens || segments < 2) return 0;
  return std::min(kMostPartialBytes, DivideRoundingUp(card.multiprocessors, 2) *
                                         TilePartialBytes(group_tokens, segments));
}

}  // namespace weft::cuda::matmul
