#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/status.h"

namespace weft {
namespace {

// How much of a pair's frequency is scaled: 0 for none of it, 1 for all.
double ScaledShare(const RopeSpec& rope, int pair) {
  if (rope.scaling != RopeScaling::kYarn) return rope.scaling == RopeScaling::kLinear ? 1 : 0;
  const auto pair_that_turns = [&](double turns) {
    return rope.pairs * std::log(rope.original_context / (turns * 2 * std::numbers::pi)) /
           std::log(rope.base);
  };
  const double fast = pair_that_turns(rope.beta_fast);
  const double slow = pair_that_turns(rope.beta_slow);
  const bool whole = rope.blends_from_whole_pairs;
  const double low = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double high = std::min(whole ? std::ceil(slow) : slow, 2.0 * rope.pairs - 1);
  return std::clamp((pair - low) / std::max(high - low, 0.001), 0.0, 1.0);
}

}  // namespace

absl::StatusOr<RopeScaling> RopeScalingFromName(std::string_view name) {
  if (name == "none") return RopeScaling::kNone;
  if (name == "linear") return RopeScaling::kLinear;
  if (name == "yarn") return RopeScaling::kYarn;
  return Unimplemented("RoPE scaling \"{}\" is not supported (Weft has none, linear, yarn)", name);
}

int64_t RopeSpec::StretchedContext() const {
  if (!stretches_context || scaling == RopeScaling::kNone) return 0;
  return static_cast<int64_t>(std::min(original_context * factor, 0x1p30));
}

double RopeSpec::ScoreFactor() const {
  if (scaling != RopeScaling::kYarn || !score_slope) return 1;
  return std::pow(1 + *score_slope * std::log(factor), 2);
}

absl::Status ApplyRopeOverride(const RopeOverride& wanted, RopeSpec& rope) {
  if (wanted.original_context != 0) rope.original_context = wanted.original_context;
  if (wanted.factor != 0) {
    rope.factor = wanted.factor;
    rope.stretches_context = true;
    if (rope.scaling == RopeScaling::kNone) rope.scaling = RopeScaling::kLinear;
  }
  if (!wanted.scaling.empty()) {
    WEFT_ASSIGN_OR_RETURN(rope.scaling, RopeScalingFromName(wanted.scaling));
    if (rope.scaling == RopeScaling::kNone && wanted.factor > 1) {
      return InvalidArgument("--rope-scaling none has no use for --rope-scale");
    }
    if (rope.scaling != RopeScaling::kNone && rope.factor == 1) {
      return InvalidArgument("RoPE scaling \"{}\" needs a factor: give --rope-scale",
                             wanted.scaling);
    }
  }
  if (wanted.original_context != 0 && rope.scaling != RopeScaling::kYarn) {
    return InvalidArgument("--yarn-orig-ctx needs YaRN scaling");
  }
  return absl::OkStatus();
}

RopeAngles::RopeAngles(const RopeSpec& rope, std::span<const float> divisors)
    : magnitude_(rope.magnitude) {
  if (rope.scaling == RopeScaling::kYarn && !rope.score_slope)
    magnitude_ *= 1 + 0.1 * std::log(rope.factor);
  for (int pair = 0; pair < rope.pairs; ++pair) {
    double frequency = std::pow(rope.base, -static_cast<double>(pair) / rope.pairs);
    if (!divisors.empty()) frequency /= divisors[pair];
    frequencies_.push_back(std::lerp(frequency, frequency / rope.factor, ScaledShare(rope, pair)));
  }
}

void RopeAngles::Write(int64_t position, std::span<float> row) const {
  const size_t pairs = frequencies_.size();
  for (size_t pair = 0; pair < pairs; ++pair) {
    const double angle = position * frequencies_[pair];
    row[pair] = static_cast<float>(magnitude_ * std::cos(angle));
    row[pairs + pair] = static_cast<float>(magnitude_ * std::sin(angle));
  }
}

}  // namespace weft
