#include "worker/stage/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#define XXH_INLINE_ALL
#include "xxhash.h"

namespace weft {
namespace {

using Candidate = Sampler::Candidate;
using Candidates = std::vector<Candidate>;

// A total order, so that no result depends on how the standard library sorts.
bool Likelier(const Candidate& a, const Candidate& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
}

double TotalWeight(const Candidates& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

void DropBelow(double weight, Candidates& candidates) {
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < weight; });
}

void KeepTopK(size_t k, Candidates& candidates) {
  if (k == 0 || k >= candidates.size()) return;
  std::partial_sort(candidates.begin(), candidates.begin() + k, candidates.end(), Likelier);
  candidates.resize(k);
}

void KeepTopP(double p, Candidates& candidates) {
  if (p >= 1) return;
  const double total = TotalWeight(candidates);
  // Tokens this light hold less than 1 - p between them, so they need no sorting.
  DropBelow(std::min((1 - p) * total / candidates.size(), 1.0), candidates);
  std::sort(candidates.begin(), candidates.end(), Likelier);
  size_t kept = 0;
  for (double sum = 0; kept < candidates.size() && sum < p * total;) {
    sum += candidates[kept++].weight;
  }
  candidates.resize(kept);
}

// In [0, 1).
double Uniform(uint64_t seed, int64_t position) {
  return static_cast<double>(XXH64(&position, sizeof position, seed) >> 11) * 0x1p-53;
}

Token Draw(const Candidates& candidates, double uniform) {
  const double target = uniform * TotalWeight(candidates);
  double sum = 0;
  for (const Candidate& candidate : candidates) {
    sum += candidate.weight;
    if (sum > target) return candidate.token;
  }
  return candidates.back().token;
}

}  // namespace

Sampler::Sampler(v1::Sampling settings, int64_t prompt_tokens)
    : settings_(std::move(settings)),
      prompt_tokens_(prompt_tokens),
      penalizes_(settings_.repeat_penalty() != 1 || settings_.frequency_penalty() != 0 ||
                 settings_.presence_penalty() != 0) {}

void Sampler::Observe(Token token) {
  if (penalizes_) reply_counts_[token] += position_ >= prompt_tokens_ ? 1 : 0;
  ++position_;
}

void Sampler::Penalize(std::span<float> logits) const {
  constexpr float kLargest = std::numeric_limits<float>::max();
  for (const auto& [token, count] : reply_counts_) {
    float logit = logits[token];
    logit = logit > 0 ? logit / settings_.repeat_penalty() : logit * settings_.repeat_penalty();
    if (count > 0) logit -= count * settings_.frequency_penalty() + settings_.presence_penalty();
    logits[token] = std::clamp(logit, -kLargest, kLargest);
  }
}

Token Sampler::Sample(std::span<float> logits, Candidates& candidates) const {
  Penalize(logits);
  const auto best = std::max_element(logits.begin(), logits.end());
  if (settings_.temperature() == 0) return static_cast<Token>(best - logits.begin());

  candidates.resize(logits.size());
  for (Token token = 0; token < std::ssize(logits); ++token) {
    candidates[token] = {token, std::exp((logits[token] - *best) / settings_.temperature())};
  }
  KeepTopK(settings_.top_k(), candidates);
  KeepTopP(settings_.top_p(), candidates);
  DropBelow(settings_.min_p(), candidates);
  return Draw(candidates, Uniform(settings_.seed(), position_));
}

}  // namespace weft
