#include "worker/stage/sampler.h"

#include <utility>

#include "proto/sampling.h"

#define XXH_INLINE_ALL
#include "xxhash.h"

namespace weft {
namespace {

// In [0, 1).
double Uniform(uint64_t seed, uint64_t choice, uint64_t position) {
  const uint64_t draw = choice << 32 | position;
  return static_cast<double>(XXH64(&draw, sizeof draw, seed) >> 11) * 0x1p-53;
}

}  // namespace

Sampler::Sampler(v1::Sampling settings, int64_t prompt_tokens, uint32_t choice)
    : settings_(std::move(settings)),
      prompt_tokens_(prompt_tokens),
      choice_(choice),
      penalizes_(HasPenalties(settings_)) {
  for (const auto& [token, bias] : settings_.logit_bias()) {
    index_in_seen_[token] = seen_.size();
    seen_.push_back({token, kUnseen, bias});
  }
}

void Sampler::Observe(Token token) {
  if (penalizes_) {
    const auto [known, is_new] = index_in_seen_.try_emplace(token, seen_.size());
    if (is_new) seen_.push_back({token, 0});
    int32_t& count = seen_[known->second].count;
    if (count == kUnseen) count = 0;
    if (position_ >= prompt_tokens_) ++count;
  }
  ++position_;
}

TokenDraw Sampler::NextDraw() const {
  return {.temperature = settings_.temperature(),
          .top_k = settings_.top_k(),
          .top_p = settings_.top_p(),
          .min_p = settings_.min_p(),
          .penalties = {.repeat = settings_.repeat_penalty(),
                        .frequency = settings_.frequency_penalty(),
                        .presence = settings_.presence_penalty()},
          .seen = seen_,
          .uniform = Uniform(settings_.seed(), choice_, position_)};
}

}  // namespace weft
