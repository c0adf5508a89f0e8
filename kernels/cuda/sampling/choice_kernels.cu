#include "kernels/cuda/sampling/choice_kernels.h"
#include "kernels/cuda/sampling/cut.h"
#include "kernels/cuda/sampling/slice.h"

namespace weft::cuda {
namespace {

using JobKind = ChoiceJob::Kind;

struct DrawShared {
  WarpTotals for_best;
  WarpTotals for_row;
  WarpTotals for_slice;
  TokenWeight wanted_of_slice;
  int slice;
};

WEFT_KERNEL(kSliceThreads) Penalize(PenaltyArguments a) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  const int i = BlockIndex().x * kSliceThreads + ThreadIndex();
  if (i >= a.entry_count) return;
  const auto [index, count, bias] = a.entries[i];
  a.penalized[index] = Penalized(a.logits[index], count, bias, a.of_rows[index / a.vocabulary]);
}

WEFT_KERNEL(kSliceThreads) Mask(MaskArguments a) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  const Token token = BlockIndex().x * kSliceThreads + ThreadIndex();
  if (token < a.vocabulary) a.logits[token] = Masked(a.logits[token], token, a.allowed);
}

WEFT_KERNEL(kSliceThreads) FindBest(ChoiceArguments a) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  const Index3 block = BlockIndex();
  const SlicePart part(a, a.jobs[block.y], block.x);
  Rank best = 0;
  WEFT_UNROLL
  for (int i = 0; i < kThreadLogits; ++i) {
    best = Max(best, part.IsFinite(i) ? part.RankAt(i) : kNotFiniteRank);
  }
  best = BlockLargest(best, Shared<DrawShared>().for_best);
  if (ThreadIndex() != 0) return;
  a.scratch[block.y].best_of_slices[block.x] = best;
  if (block.x != 0) return;
  a.scratch[block.y].cut = 1;  // Keeps every token, and nothing outside the vocabulary.
  a.outcomes[block.y].listed_count = 0;
}

template <Measure kMeasure>
WEFT_KERNEL(kSliceThreads)
FindCut(ChoiceArguments a) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  const ChoiceJob job = a.jobs[BlockIndex().y];
  if (kMeasure == Measure::kCount ? job.top_k == 0 : job.top_p >= 1) return;
  CutStep<kMeasure>(a.scratch[BlockIndex().y], a.digit).Run(a, job);
}

WEFT_DEVICE void WeighKept(const SlicePart& part, Rank best, Rank cut, float min_p,
                           TokenWeight (&weights)[kThreadLogits]) {
  const TokenWeight lightest = WeightOfShare(min_p, kLikeliestWeight);
  WEFT_UNROLL
  for (int i = 0; i < kThreadLogits; ++i) {
    const TokenWeight weight = part.WeightAt(i, best);
    weights[i] = part.RankAt(i) >= cut && weight >= lightest ? weight : 0;
  }
}

WEFT_DEVICE void ListKept(const SlicePart& part, Rank cut, ChoiceOutcome& outcome) {
  WEFT_UNROLL
  for (int i = 0; i < kThreadLogits; ++i) {
    if (part.RankAt(i) < cut) continue;
    outcome.listed[AtomicAdd(&outcome.listed_count, 1U)] = part.RankAt(i);
  }
}

WEFT_KERNEL(kSliceThreads) WeighSlices(ChoiceArguments a) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  const Index3 block = BlockIndex();
  const ChoiceJob job = a.jobs[block.y];
  if (job.kind == JobKind::kGreedy) return;
  DrawShared& shared = Shared<DrawShared>();
  ChoiceScratch& scratch = a.scratch[block.y];
  const SlicePart part(a, job, block.x);
  const Rank cut = scratch.cut;
  const Rank best = BestOfRow(scratch, a.vocabulary, shared.for_best);
  if (best == kNotFiniteRank) return;

  const bool scores = job.kind == JobKind::kScore;
  if (scores && job.top_k > 0) ListKept(part, cut, a.outcomes[block.y]);
  TokenWeight weights[kThreadLogits];
  WeighKept(part, best, scores ? 0 : cut, job.min_p, weights);
  const RunningSum<kThreadLogits> sum(weights, shared.for_slice);
  if (ThreadIndex() == 0) scratch.weight_of_slices[block.x] = sum.total();
}

// Finds the slice that holds the drawn token, and weighs that one again. One thread gets the token,
// and the others -1.
WEFT_DEVICE Token DrawToken(const ChoiceArguments& a, const ChoiceJob& job, Rank best, Rank cut,
                            const RunningSum<1>& of_slices) {
  DrawShared& shared = Shared<DrawShared>();
  const Crossing slice = of_slices.Find(DrawnWeight(job.uniform, of_slices.total()) + 1);
  if (slice.index >= 0) {
    shared.slice = ThreadIndex();
    shared.wanted_of_slice = slice.wanted;
  }
  SyncBlock();
  const SlicePart part(a, job, shared.slice);
  TokenWeight weights[kThreadLogits];
  WeighKept(part, best, cut, job.min_p, weights);
  const Crossing drawn =
      RunningSum<kThreadLogits>(weights, shared.for_slice).Find(shared.wanted_of_slice);
  return drawn.index >= 0 ? part.token(drawn.index) : -1;
}

WEFT_KERNEL(kSliceThreads) Conclude(ChoiceArguments a) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  const ChoiceJob job = a.jobs[BlockIndex().y];
  const ChoiceScratch& scratch = a.scratch[BlockIndex().y];
  ChoiceOutcome& outcome = a.outcomes[BlockIndex().y];
  DrawShared& shared = Shared<DrawShared>();
  const bool has_weight = job.kind != JobKind::kGreedy && ThreadIndex() < SliceCount(a.vocabulary);
  const TokenWeight weight[] = {has_weight ? scratch.weight_of_slices[ThreadIndex()] : 0};
  const Rank cut = scratch.cut;
  const Rank best = BestOfRow(scratch, a.vocabulary, shared.for_best);
  const RunningSum<1> of_slices(weight, shared.for_row);
  if (ThreadIndex() == 0) {
    outcome.best = best;
    outcome.total = of_slices.total();
  }
  if (best == kNotFiniteRank) return;

  Token token = -1;
  if (job.kind == JobKind::kDraw) {
    token = DrawToken(a, job, best, cut, of_slices);
  } else if (ThreadIndex() == 0) {
    token = job.kind == JobKind::kGreedy ? TokenOf(best) : job.scored;
  }
  if (token < 0) return;
  outcome.token = token;
  outcome.logit = a.logits[job.row * a.vocabulary + token];
}

}  // namespace

Kernel<PenaltyArguments> PenalizeKernel() { return {"Penalize", Penalize, kSliceThreads}; }
Kernel<MaskArguments> MaskKernel() { return {"Mask", Mask, kSliceThreads}; }
Kernel<ChoiceArguments> FindBestKernel() {
  return {"FindBest", FindBest, kSliceThreads, sizeof(DrawShared)};
}
Kernel<ChoiceArguments> CutTopKKernel() {
  return {"CutTopK", FindCut<Measure::kCount>, kSliceThreads, sizeof(CutShared)};
}
Kernel<ChoiceArguments> CutTopPKernel() {
  return {"CutTopP", FindCut<Measure::kWeight>, kSliceThreads, sizeof(CutShared)};
}
Kernel<ChoiceArguments> WeighSlicesKernel() {
  return {"WeighSlices", WeighSlices, kSliceThreads, sizeof(DrawShared)};
}
Kernel<ChoiceArguments> ConcludeKernel() {
  return {"Conclude", Conclude, kSliceThreads, sizeof(DrawShared)};
}

}  // namespace weft::cuda
