// Norms a token, scales it into f16's range and writes it in the order of the tensor cores' steps.
#include "kernels/cuda/device/reduce.h"
#include "kernels/cuda/matmul/sort.h"

namespace weft::cuda::matmul {
namespace {

constexpr int kPrepareThreads = 512;
// A piece is eight values: the pair that each of a chunk's four runs gives to half a step.
constexpr int kChunkPieces = kChunkColumns / 8;
// A thread keeps this many between the two passes. It reads any others again.
constexpr int kKeptPieces = 3;

struct PieceValues {
  float at[8];
};

// Beyond the last column a piece holds `padding`.
WEFT_DEVICE PieceValues LoadPiece(const float* row, int columns, int piece, float padding) {
  const int own = piece % kChunkPieces;
  const int first = piece / kChunkPieces * kChunkColumns + own / 2 * 4 + own % 2;
  PieceValues values;
  WEFT_UNROLL
  for (int i = 0; i < 8; ++i) {
    const int offset = i / 2 * kRunColumns + i % 2 * 2;
    values.at[i] = first + offset < columns ? (row + first)[offset] : padding;
  }
  return values;
}

WEFT_DEVICE PieceValues LoadNormWeights(const PrepareArguments& a, int piece) {
  return LoadPiece(a.norm_weight, a.norm_weight != nullptr ? a.columns : 0, piece, 1);
}

struct Statistics {
  float squares = 0;
  float largest = 0;
};

// Multiplies the norm's weights by the input. The norm's divisor goes into the token's factor.
WEFT_DEVICE void Weigh(const PieceValues& input, PieceValues& values, Statistics& statistics) {
  WEFT_UNROLL
  for (int i = 0; i < 8; ++i) {
    values.at[i] *= input.at[i];
    statistics.squares = fmaf(input.at[i], input.at[i], statistics.squares);
    statistics.largest = fmaxf(statistics.largest, fabsf(values.at[i]));
  }
}

WEFT_DEVICE Statistics ReduceLanes(Statistics own) {
  return {cuda::ReduceLanes(own.squares, Sum()), cuda::ReduceLanes(own.largest, Largest())};
}

WEFT_DEVICE Statistics ReduceToken(Statistics own) {
  auto& of_warps = Shared<Statistics[kPrepareThreads / kWarpLanes]>();
  own = ReduceLanes(own);
  if (Lane() == 0) of_warps[Warp()] = own;
  SyncBlock();
  return ReduceLanes(Lane() < BlockThreads() / kWarpLanes ? of_warps[Lane()] : Statistics());
}

// For few tokens a slot is [chunk][two steps][run], 16 bytes each, which is what a lane loads. A
// tile's slots are [chunk][half][token], swizzled: the image of its stages.
WEFT_DEVICE void StorePiece(const PrepareArguments& a, int slot, int piece,
                            const PieceValues& values, float multiplier) {
  Words<4> pairs;
  WEFT_UNROLL
  for (int run = 0; run < 4; ++run) {
    pairs.at[run] = ToHalves(values.at[2 * run] * multiplier, values.at[2 * run + 1] * multiplier);
  }
  const int group_tokens = a.activations.group_tokens;
  const int token = group_tokens <= kMostFewTokens ? 0 : slot & (group_tokens - 1);
  std::byte* start = a.activations.values + int64_t{slot - token} * a.chunks * kTokenChunkBytes;
  if (group_tokens <= kMostFewTokens) {
    auto* words = reinterpret_cast<uint32_t*>(start) + piece / 4 * 16 + piece % 4;
    WEFT_UNROLL
    for (int run = 0; run < 4; ++run) words[4 * run] = pairs.at[run];
  } else {
    start += int64_t{piece / 8} * group_tokens * 128;
    *reinterpret_cast<Words<4>*>(start + Swizzled(token, piece % 8)) = pairs;
  }
}

WEFT_DEVICE int FindSlot(const PrepareArguments& a, int row) {
  if (a.unsorted.ids != nullptr) return SortAlone(a.unsorted, a.buckets, row);
  if (a.heads > 0) {
    return SortHead(a.heads, GridSize().x, a.activations.group_tokens, a.buckets, row);
  }
  return a.buckets.groups != nullptr ? a.buckets.slot_of_choice[row] : row;
}

WEFT_KERNEL(kPrepareThreads, 2) Prepare(PrepareArguments a) {
  LetNextKernelStart();
  const auto piece_of = [](int round) { return round * BlockThreads() + ThreadIndex(); };
  const int pieces = a.chunks * kChunkPieces;
  PieceValues kept[kKeptPieces];
  WEFT_UNROLL
  for (int i = 0; i < kKeptPieces; ++i) kept[i] = LoadNormWeights(a, piece_of(i));
  WaitForPreviousKernel();
  const int row = BlockIndex().x * GridSize().y + BlockIndex().y;
  const int slot = FindSlot(a, row);
  if (slot < 0) return;
  const float* input = a.input + int64_t{BlockIndex().x} * a.columns;

  Statistics statistics;
  WEFT_UNROLL
  for (int i = 0; i < kKeptPieces; ++i) {
    Weigh(LoadPiece(input, a.columns, piece_of(i), 0), kept[i], statistics);
  }
  WEFT_NO_UNROLL
  for (int i = kKeptPieces; piece_of(i) < pieces; ++i) {
    PieceValues values = LoadNormWeights(a, piece_of(i));
    Weigh(LoadPiece(input, a.columns, piece_of(i), 0), values, statistics);
  }
  statistics = ReduceToken(statistics);

  // The largest value goes to [2^14, 2^15), unless the factor would then be subnormal. What is not
  // finite stays so, and spoils all its token's sums.
  const uint32_t exponent = Max(FloatBits(statistics.largest) >> 23, 15U);
  const float multiplier = FloatFromBits((127 + 127 + 14 - exponent) << 23);
  WEFT_UNROLL
  for (int i = 0; i < kKeptPieces; ++i) {
    if (piece_of(i) < pieces) StorePiece(a, slot, piece_of(i), kept[i], multiplier);
  }
  WEFT_NO_UNROLL
  for (int i = kKeptPieces; piece_of(i) < pieces; ++i) {
    PieceValues values = LoadNormWeights(a, piece_of(i));
    Statistics counted;
    Weigh(LoadPiece(input, a.columns, piece_of(i), 0), values, counted);
    StorePiece(a, slot, piece_of(i), values, multiplier);
  }

  if (ThreadIndex() != 0) return;
  float factor = FloatFromBits((exponent - 14) << 23);
  if (a.norm_weight != nullptr) {
    // An infinite sum would make the outputs 0. The last term makes them NaN.
    factor =
        factor / sqrtf(statistics.squares / a.columns + a.norm_epsilon) + statistics.squares * 0;
  }
  a.activations.factors[slot] = factor;
}

}  // namespace

// The number of threads, and so the order of the sum of squares, depends on the columns alone.
Kernel<PrepareArguments> PrepareKernel(int chunks) {
  constexpr int kWarpPieces = kKeptPieces * kWarpLanes;
  const int warps = (chunks * kChunkPieces + kWarpPieces - 1) / kWarpPieces;
  return {"Prepare", Prepare, Min(warps * kWarpLanes, kPrepareThreads),
          kPrepareThreads / kWarpLanes * sizeof(Statistics)};
}

}  // namespace weft::cuda::matmul
