#include "kernels/host/chooser.h"

#include <algorithm>
#include <functional>

namespace weft {
namespace {

class Scales {
 public:
  Scales(std::span<const float> logits, float temperature)
      : largest_(std::ranges::max(logits)), halvings_(HalvingsPerLogit(temperature)) {}

  float largest() const { return largest_; }
  TokenWeight Weigh(float logit) const { return WeightAfter((largest_ - logit) * halvings_); }

 private:
  float largest_;
  float halvings_;
};

// The `count` highest, at the start of `scratch`. They are in order unless they are all there are.
std::span<Rank> HighestRanks(std::span<const float> logits, size_t count,
                             std::vector<Rank>& scratch) {
  scratch.resize(logits.size());
  for (Token token = 0; token < std::ssize(logits); ++token) {
    scratch[token] = RankOf(logits[token], token);
  }
  if (count >= scratch.size()) return scratch;
  const std::span<Rank> highest = std::span(scratch).first(count);
  std::ranges::partial_sort(scratch, scratch.begin() + std::ssize(highest), std::greater());
  return highest;
}

// The lowest among the fewest of `ranks` that hold `share` of their weight. It reorders them.
Rank LowestOfShare(std::span<Rank> ranks, float share, const Scales& scales) {
  TokenWeight total = 0;
  for (const Rank rank : ranks) total += scales.Weigh(LogitOf(rank));
  const TokenWeight wanted = WeightOfShare(share, total);

  // Tokens this light hold no more than what is not wanted between them, so need no sorting.
  const TokenWeight light = std::min((total - wanted) / ranks.size(), kLikeliestWeight - 1);
  Rank lowest = ~Rank{0};
  for (const Rank rank : ranks) {
    if (rank < lowest && scales.Weigh(LogitOf(rank)) > light) lowest = rank;
  }
  const auto end =
      std::partition(ranks.begin(), ranks.end(), [&](Rank rank) { return rank >= lowest; });
  std::sort(ranks.begin(), end, std::greater());

  TokenWeight sum = 0;
  return *std::ranges::find_if(ranks, [&](Rank rank) {
    sum += scales.Weigh(LogitOf(rank));
    return sum >= wanted;
  });
}

// The lowest rank that top-k and then top-p keep.
Rank Cut(std::span<const float> logits, const TokenDraw& draw, const Scales& scales,
         std::vector<Rank>& scratch) {
  const bool has_top_k = draw.top_k > 0 && draw.top_k < std::ssize(logits);
  if (!has_top_k && draw.top_p >= 1) return 0;
  const std::span<Rank> ranks =
      HighestRanks(logits, has_top_k ? draw.top_k : logits.size(), scratch);
  return draw.top_p >= 1 ? ranks.back() : LowestOfShare(ranks, draw.top_p, scales);
}

void Score(std::span<const float> logits, int listed, std::vector<Rank>& scratch,
           ChoiceResult& result) {
  const Scales scales(logits, 1);
  TokenWeight total = 0;
  for (const float logit : logits) total += scales.Weigh(logit);
  const auto scored = [&](Token token) {
    return ScoredToken{token, LogProbability(logits[token], scales.largest(), total)};
  };
  result.chosen = scored(result.chosen.token);
  if (listed == 0) return;
  const std::span<Rank> ranks = HighestRanks(logits, listed, scratch);
  std::ranges::sort(ranks, std::greater());
  for (const Rank rank : ranks) result.likeliest.push_back(scored(TokenOf(rank)));
}

}  // namespace

ChoiceResult HostChooser::Choose(std::span<const float> logits, const ChoiceRequest& request) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) return {};
  ChoiceResult result = {.finite = true};
  if (request.draw) result.chosen.token = Draw(Penalize(logits, *request.draw), *request.draw);
  if (request.token) result.chosen.token = *request.token;
  if (request.log_probabilities) Score(logits, *request.log_probabilities, scratch_, result);
  return result;
}

std::span<const float> HostChooser::Penalize(std::span<const float> logits, const TokenDraw& draw) {
  if (!draw.changes_logits()) return logits;
  penalized_.assign(logits.begin(), logits.end());
  for (const auto& [token, count, bias] : draw.seen) {
    penalized_[token] = Penalized(logits[token], count, bias, draw.penalties);
  }
  for (Token token = 0; !draw.allowed.empty() && token < std::ssize(logits); ++token) {
    penalized_[token] = Masked(penalized_[token], token, draw.allowed.data());
  }
  return penalized_;
}

Token HostChooser::Draw(std::span<const float> logits, const TokenDraw& draw) {
  if (draw.temperature == 0) {
    return static_cast<Token>(std::ranges::max_element(logits) - logits.begin());
  }
  const Scales scales(logits, draw.temperature);
  const Rank cut = Cut(logits, draw, scales, scratch_);
  const TokenWeight lightest = WeightOfShare(draw.min_p, kLikeliestWeight);

  scratch_.resize(logits.size());
  TokenWeight total = 0;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    const bool kept = RankOf(logits[token], token) >= cut;
    const TokenWeight weight = kept ? scales.Weigh(logits[token]) : 0;
    scratch_[token] = total += weight >= lightest ? weight : 0;
  }
  const auto drawn = std::ranges::upper_bound(scratch_, DrawnWeight(draw.uniform, total));
  return static_cast<Token>(drawn - scratch_.begin());
}

}  // namespace weft
