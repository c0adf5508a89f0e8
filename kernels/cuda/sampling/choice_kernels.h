// The kernels that choose tokens, in the order in which they run. All but the first two and the
// last have a block for each slice (x) of each job (y).
#pragma once

#include <cstdint>

#include "kernels/choice_math.h"
#include "kernels/cuda/runtime/kernel.h"

namespace weft::cuda {

// A slice is the logits that one block holds in registers. Slices start at multiples of 16 bytes,
// so a row's first may start up to three logits before it.
inline constexpr int kSliceThreads = 256;
inline constexpr int kThreadLogits = 8;
inline constexpr int kSliceLogits = kSliceThreads * kThreadLogits;
inline constexpr int kMostSlices = kSliceThreads;
inline constexpr int kMostVocabulary = kMostSlices * kSliceLogits - 3;

constexpr int SliceCount(int vocabulary) { return (vocabulary + 2) / kSliceLogits + 1; }

// A cut is found a digit at a time, from the highest.
inline constexpr int kDigitBits = 11;
inline constexpr int kDigitValues = 1 << kDigitBits;
inline constexpr int kRankDigits = kRankBits / kDigitBits;

// The best rank of a row that has a non-finite logit.
inline constexpr Rank kNotFiniteRank = ~Rank{0};

// One question about one row. A row that is both drawn from and scored has two.
struct ChoiceJob {
  enum class Kind : uint8_t {
    kGreedy,
    kDraw,   // From the tokens that the cuts and min-p keep.
    kScore,  // Weighs the whole row, and lists the tokens that top-k keeps.
  };

  Kind kind = Kind::kGreedy;
  bool penalized = false;
  int row = 0;
  float halvings = 0;  // Per logit.
  int top_k = 0;       // At most the vocabulary. 0 makes no cut.
  float top_p = 1;
  float min_p = 0;
  Token scored = 0;
  double uniform = 0;
};

struct ChoiceOutcome {
  Rank best;
  TokenWeight total;
  Token token;
  float logit;  // The model's own.
  uint32_t listed_count;
  Rank listed[kMostListedTokens];  // In any order.
};

// How far the search for a cut has come.
struct CutSearch {
  Rank digits;      // Those found so far.
  uint64_t wanted;  // The count or weight still to be kept among the ranks that start with them.
  bool finished;
};

// What a job's kernels hand to one another. Between kernels, the last three fields are zero.
struct ChoiceScratch {
  Rank best_of_slices[kMostSlices];
  TokenWeight weight_of_slices[kMostSlices];
  Rank cut;  // The lowest rank that is kept.
  CutSearch search;
  uint32_t arrived_blocks;
  alignas(16) uint32_t counts[kDigitValues];
  TokenWeight weights[kDigitValues];
};

struct Penalty {
  int32_t index;  // Of the logit, in the whole block of rows.
  int32_t count;
  float bias;
};

// A thread for each entry.
struct PenaltyArguments {
  const float* logits;
  float* penalized;
  const Penalty* entries;
  int entry_count;
  int vocabulary;
  Penalties of_rows[kMostChoiceRows];
};
Kernel<PenaltyArguments> PenalizeKernel();

// A thread for each of one row's logits.
struct MaskArguments {
  float* logits;
  const uint8_t* allowed;
  int vocabulary;
};
Kernel<MaskArguments> MaskKernel();

// The jobs travel as arguments, because a copy would keep the first kernel from overlapping the
// product before it.
struct ChoiceArguments {
  const float* logits;
  const float* penalized;
  ChoiceScratch* scratch;
  ChoiceOutcome* outcomes;
  int vocabulary;
  int digit;  // For the cuts, each of which runs once for every digit.
  ChoiceJob jobs[2 * kMostChoiceRows];
};
Kernel<ChoiceArguments> FindBestKernel();
Kernel<ChoiceArguments> CutTopKKernel();
Kernel<ChoiceArguments> CutTopPKernel();
Kernel<ChoiceArguments> WeighSlicesKernel();
// One block for each job.
Kernel<ChoiceArguments> ConcludeKernel();

}  // namespace weft::cuda
