// Rotary position embeddings: which angle each pair of a head turns by, per position.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

enum class RopeScaling { kNone, kLinear, kYarn };

absl::StatusOr<RopeScaling> RopeScalingFromName(std::string_view name);

struct RopeSpec {
  bool pairs_halves = false;  // Element i turns with i + pairs, instead of 2i with 2i + 1.
  int pairs = 0;
  double base = 10000;
  RopeScaling scaling = RopeScaling::kNone;
  double factor = 1;               // How many times longer scaling makes the context.
  int64_t original_context = 0;    // Before scaling.
  bool stretches_context = false;  // The file's context length does not account for `factor`.
  bool is_limited = false;  // To the original context, where a longer one has other divisors.
  double magnitude = 1;
  // YaRN leaves alone the pairs that turn more than `beta_fast` times over the original context,
  // scales those that turn less than `beta_slow` times, and blends between.
  double beta_fast = 32;
  double beta_slow = 1;
  bool blends_from_whole_pairs = true;
  // YaRN's magnitude is 1 + 0.1 ln(factor). DeepSeek has a slope of its own, and applies the result
  // to the whole of each query and key.
  std::optional<double> score_slope;

  int64_t StretchedContext() const;
  double ScoreFactor() const;
};

// What the user asked for in place of the file's settings. Empty and zero keep the file's.
struct RopeOverride {
  std::string scaling;
  double factor = 0;
  int64_t original_context = 0;
  int64_t context = 0;  // The most that will be served, which Phi-3's divisors depend on.
};

absl::Status ApplyRopeOverride(const RopeOverride& wanted, RopeSpec& rope);

class RopeAngles {
 public:
  // `divisors` is empty, or divides each pair's frequency.
  RopeAngles(const RopeSpec& rope, std::span<const float> divisors);

  // Writes each pair's cosine and then each pair's sine. The angles are computed in f64, because
  // at position 100,000 an f32 angle is already wrong in its third decimal.
  void Write(int64_t position, std::span<float> row) const;

 private:
  std::vector<double> frequencies_;
  double magnitude_;
};

}  // namespace weft
