#include "model/checkpoint/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace weft::checkpoint {
namespace {

constexpr std::string_view kKnownSettings[] = {"type",
                                               "rope_type",
                                               "rope_theta",
                                               "factor",
                                               "original_max_position_embeddings",
                                               "low_freq_factor",
                                               "high_freq_factor",
                                               "finetuned"};

// The conversion does not write these, so they must have the values that GGUF readers default to.
constexpr std::pair<std::string_view, double> kFixedSettings[] = {{"beta_fast", 32},
                                                                  {"beta_slow", 1},
                                                                  {"attn_factor", 1},
                                                                  {"extrapolation_factor", 1},
                                                                  {"partial_rotary_factor", 1}};

absl::Status CheckSetting(std::string_view key, const Json& value) {
  if (value.is_null() || std::ranges::count(kKnownSettings, key) > 0) return absl::OkStatus();
  if (key == "truncate" && value.Bool().value_or(false)) return absl::OkStatus();
  const std::pair setting(key, value.Real().value_or(0));
  return std::ranges::count(kFixedSettings, setting) > 0 ? absl::OkStatus() : value.Unsupported();
}

// A frequency that turns fewer than low_freq_factor times over the original context is divided by
// `factor`, one that turns more than high_freq_factor times is kept, and those between are blended.
absl::StatusOr<std::vector<float>> Llama3Divisors(const Json& settings, double base,
                                                  uint32_t head_size) {
  WEFT_ASSIGN_OR_RETURN(const double factor, settings["factor"].Positive());
  WEFT_ASSIGN_OR_RETURN(const double low, settings["low_freq_factor"].Positive());
  WEFT_ASSIGN_OR_RETURN(const double high, settings["high_freq_factor"].Positive());
  WEFT_ASSIGN_OR_RETURN(const uint32_t context,
                        settings["original_max_position_embeddings"].Count());
  if (high <= low) return settings["high_freq_factor"].ShouldBe("more than low_freq_factor");

  std::vector<float> divisors;
  for (uint32_t i = 0; i < head_size; i += 2) {
    const double frequency = std::pow(base, -static_cast<double>(i) / head_size);
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    divisors.push_back(static_cast<float>(1 / (kept + (1 - kept) / factor)));
  }
  return divisors;
}

}  // namespace

absl::StatusOr<Rope> Rope::Parse(const Json& config, uint32_t head_size, double default_base) {
  const Json settings = config["rope_scaling"].Or(config["rope_parameters"]);
  const Json type = settings["rope_type"].Or(settings["type"]);
  WEFT_ASSIGN_OR_RETURN(const std::string_view name, type.String("default"));
  if (name != "default" && name != "linear" && name != "yarn" && name != "llama3") {
    return type.Unsupported("Weft imports linear, yarn and llama3");
  }
  WEFT_ASSIGN_OR_RETURN(const auto members, settings.Members());
  for (const auto& [key, value] : members) WEFT_RETURN_IF_ERROR(CheckSetting(key, value));
  WEFT_RETURN_IF_ERROR(CheckSetting("partial_rotary_factor", config["partial_rotary_factor"]));
  if (type.is_null() && !settings["factor"].is_null()) return type.ShouldBe("a type of scaling");

  Rope rope{};
  const Json base =
      settings["rope_theta"].Or(config["rope_parameters"]["rope_theta"]).Or(config["rope_theta"]);
  const Json context = config["max_position_embeddings"];
  WEFT_ASSIGN_OR_RETURN(rope.base, base.Positive(default_base));
  WEFT_ASSIGN_OR_RETURN(rope.context, context.Count());

  if (name == "llama3") {
    WEFT_ASSIGN_OR_RETURN(rope.divisors, Llama3Divisors(settings, rope.base, head_size));
  } else if (name != "default") {
    rope.scaling = name;
    WEFT_ASSIGN_OR_RETURN(rope.factor, settings["factor"].Positive());
  }
  if (name == "yarn") {
    WEFT_ASSIGN_OR_RETURN(rope.original_context,
                          settings["original_max_position_embeddings"].Or(context).Count());
    // Qwen's instructions for turning YaRN on leave max_position_embeddings as it was.
    rope.context = static_cast<uint32_t>(
        std::clamp<double>(rope.original_context * rope.factor, rope.context, INT32_MAX));
  }
  return rope;
}

}  // namespace weft::checkpoint
