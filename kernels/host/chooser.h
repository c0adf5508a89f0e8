#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/choice.h"
#include "kernels/host/logit_loops.h"

namespace weft {

// Chooses tokens from logits in host memory. Its scratch grows to 20 bytes for each logit of a row.
class HostChooser {
 public:
  explicit HostChooser(LogitLoops loops = {LargestLogit, WeighLogits}) : loops_(loops) {}

  ChoiceResult Choose(std::span<const float> logits, const ChoiceRequest& request);

 private:
  std::span<const float> Penalize(std::span<const float> logits, const TokenDraw& draw);
  Token Draw(std::span<const float> logits, float largest, const TokenDraw& draw);
  void Score(std::span<const float> logits, float largest, int listed, ChoiceResult& result);

  // Fills `weights_`, and returns their sum.
  TokenWeight Weigh(std::span<const float> logits, float largest, float temperature);
  // These two fill `ranks_`, highest first.
  void RankHighest(std::span<const float> logits, size_t count);
  void RankHeavierThan(std::span<const float> logits, TokenWeight light);
  // The lowest rank that top-k and then top-p keep.
  Rank Cut(std::span<const float> logits, const TokenDraw& draw, TokenWeight total);

  LogitLoops loops_;
  std::vector<float> penalized_;
  std::vector<TokenWeight> weights_;
  std::vector<Rank> ranks_;
};

}  // namespace weft
