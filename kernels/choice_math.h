// The arithmetic of choosing a token, which host and device code both call. It has only integers
// and correctly rounded operations, so the same logits give the same token on every back end.
#pragma once

#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>

#include "base/token.h"

namespace weft {

inline constexpr int kMostChoiceRows = 32;
inline constexpr int kMostListedTokens = 128;

struct Penalties {
  float repeat = 1;
  float frequency = 0;
  float presence = 0;
};

// The count of a token that only has a bias.
inline constexpr int32_t kUnseen = -1;

constexpr bool IsFiniteLogit(float logit) { return logit >= -FLT_MAX && logit <= FLT_MAX; }

inline constexpr float kLeastAllowed = -FLT_MAX / 2;

// It is finite exactly if `logit` is.
constexpr float Penalized(float logit, int32_t count, float bias, Penalties penalties) {
  if (!IsFiniteLogit(logit)) return logit;
  if (count != kUnseen) logit = logit > 0 ? logit / penalties.repeat : logit * penalties.repeat;
  if (count > 0) logit -= static_cast<float>(count) * penalties.frequency + penalties.presence;
  logit += bias;
  return logit > FLT_MAX ? FLT_MAX : logit < kLeastAllowed ? kLeastAllowed : logit;
}

// Token t is allowed if bit t % 8 of byte t / 8 is set. Any other gets no weight beside those.
constexpr float Masked(float logit, Token token, const uint8_t* allowed) {
  return (allowed[token / 8] >> (token % 8) & 1) != 0 || !IsFiniteLogit(logit) ? logit : -FLT_MAX;
}

// A logit and its token in one integer, which is greater for a greater logit and, in a tie, for a
// lower id. No finite logit has rank 0.
using Rank = uint64_t;
inline constexpr int kRankTokenBits = 23;
inline constexpr int kRankBits = 32 + kRankTokenBits;
inline constexpr uint32_t kRankTokenMask = (1U << kRankTokenBits) - 1;

// Integers in the order of their floats. NaNs come before and after all others.
constexpr uint32_t OrderOf(float logit) {
  const auto bits = std::bit_cast<uint32_t>(logit + 0.F);  // The sum turns -0 into 0.
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}
constexpr float FromOrder(uint32_t order) {
  return std::bit_cast<float>(order >> 31 != 0 ? order ^ 1U << 31 : ~order);
}

constexpr Rank RankOf(float logit, Token token) {
  return Rank{OrderOf(logit)} << kRankTokenBits | (kRankTokenMask - token);
}
constexpr Token TokenOf(Rank rank) { return static_cast<Token>(~rank & kRankTokenMask); }
constexpr float LogitOf(Rank rank) {
  return FromOrder(static_cast<uint32_t>(rank >> kRankTokenBits));
}

// A token's probability over the likeliest token's, in fixed point, so that a sum of them does not
// depend on its order.
using TokenWeight = uint64_t;
inline constexpr int kTokenWeightBits = 40;
inline constexpr TokenWeight kLikeliestWeight = TokenWeight{1} << kTokenWeightBits;

// How often a weight halves as its logit falls by 1. No temperature revives a masked token.
constexpr float HalvingsPerLogit(float temperature) {
  const double halvings = 1.4426950408889634 / temperature;
  return halvings < 1e-30 ? 1e-30F : halvings < FLT_MAX ? static_cast<float>(halvings) : FLT_MAX;
}

// Within 2^-21 of kLikeliestWeight / 2^halvings, relatively, before it is rounded down.
constexpr TokenWeight WeightAfter(float halvings) {
  constexpr float kWeightless = kTokenWeightBits + 1;
  halvings = halvings < kWeightless ? halvings : kWeightless;
  constexpr float kRounder = 0x1p23F;  // A sum with it has the nearest integer in its low bits.
  const float rounded = halvings + kRounder;
  const float x = (rounded - kRounder) - halvings;
  // Taylor's series of 2^x, for x within a half of 0.
  float power = 1.540353e-4F;
  power = power * x + 1.3333558e-3F;
  power = power * x + 9.618129e-3F;
  power = power * x + 5.550411e-2F;
  power = power * x + 0.2402265F;
  power = power * x + 0.6931472F;
  power = power * x + 1;
  const TokenWeight unshifted = static_cast<uint32_t>(static_cast<int32_t>(power * 0x1p30F));
  return unshifted << (kTokenWeightBits - 30) >> TokenWeight{std::bit_cast<uint32_t>(rounded) & 63};
}

// The least weight that is `share` of `total`, and at least 1: what top-p and min-p ask for.
constexpr TokenWeight WeightOfShare(float share, TokenWeight total) {
  const double exact = share * static_cast<double>(total);
  const auto whole = static_cast<TokenWeight>(exact);
  return whole == 0 || static_cast<double>(whole) < exact ? whole + 1 : whole;
}

// The drawn token is the first, by id, at which the kept tokens' weights add up to more than this.
constexpr TokenWeight DrawnWeight(double uniform, TokenWeight total) {
  const auto weight = static_cast<TokenWeight>(uniform * static_cast<double>(total));
  return weight < total ? weight : total - 1;
}

// For the host only. `total` is the whole row's weight at temperature 1.
inline float LogProbability(float logit, float largest, TokenWeight total) {
  return static_cast<float>(static_cast<double>(logit) - largest -
                            std::log(static_cast<double>(total) / kLikeliestWeight));
}

}  // namespace weft
