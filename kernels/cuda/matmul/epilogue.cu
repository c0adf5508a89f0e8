// The epilogue alone, for sums that other kernels have left in memory.
#include "kernels/cuda/matmul/epilogue.h"

namespace weft::cuda::matmul {
namespace {

struct OctetTerms {
  RowTerm rows[kTileRows];
  TokenTerm tokens[kOctet];
};

// A warp for each strip of a split tile.
constexpr int kAddThreads = kTileStrips * kWarpLanes;

WEFT_KERNEL(kAddThreads, 3) AddSegments(ProductArguments a) {
  auto& terms = Shared<OctetTerms>();
  LetNextKernelStart();
  const int tile = a.split.whole_tiles + BlockIndex().x;
  const int octet = BlockIndex().y;
  const int first_strip = tile / a.groups * kTileStrips;
  const Tokens tokens = FindTokens(a, tile % a.groups);
  const int thread = ThreadIndex();
  if (thread < kTileRows) terms.rows[thread] = LoadRowTerm(a, tokens.expert, first_strip, thread);
  WaitForPreviousKernel();
  if (octet * kOctet >= tokens.count) return;
  if (thread < kOctet) terms.tokens[thread] = LoadTokenTerm(a, tokens, octet * kOctet + thread);
  SyncBlock();

  const int octets = GridSize().y;
  const int first = BlockIndex().x * a.depth.segments * kTileStrips * octets + octet;
  const Sums sums = {a.split.partials + first * kWarpLanes, a.depth.segments, kTileStrips, octets};
  Epilogue<kMostSegments, 1>(sums, terms.rows, terms.tokens)
      .Write(a, tokens.expert, first_strip, kTileStrips, 1);
}

constexpr int kCombineThreads = 256;

WEFT_KERNEL(kCombineThreads) CombineSums(CombineArguments a) {
  WaitForPreviousKernel();
  const int64_t token = BlockIndex().x;
  const Operand& operand = a.operand;
  for (int i = ThreadIndex(); i < a.rows; i += kCombineThreads) {
    const int row = a.first_row + i;
    const RowTerm term = TermOf(operand, row, row);
    const float value = Scaled(a.sums[token * a.rows + i], a.token_factors[token], term);
    float& output = operand.output[token * operand.rows + row];
    output = operand.combine == Combine::kStore ? value
             : operand.combine == Combine::kAdd ? value + output
                                                : Gated(operand.gate, output, value);
  }
}

}  // namespace

ProductKernel AddSegmentsKernel() {
  return {"AddSegments", AddSegments, kAddThreads, sizeof(OctetTerms)};
}
Kernel<CombineArguments> CombineKernel() { return {"CombineSums", CombineSums, kCombineThreads}; }

}  // namespace weft::cuda::matmul
