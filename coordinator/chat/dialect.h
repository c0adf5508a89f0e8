// How a family of models writes its thoughts and its calls of tools.
#pragma once

#include <string_view>
#include <vector>

namespace weft {

inline constexpr std::string_view kThinkingStart = "<think>";
inline constexpr std::string_view kThinkingEnd = "</think>";
inline constexpr std::string_view kCallStart = "<tool_call>";
inline constexpr std::string_view kCallEnd = "</tool_call>";

// A run of calls is a marker, `opening`, JSON objects with `separator` between, and `closing`.
struct Dialect {
  // What the template leaves to Weft.
  enum class Lacks { kNothing, kEarlierCalls, kTools };

  std::vector<std::string_view>
      markers;  // Any of them starts the calls. The first is the usual one.
  std::string_view opening;
  std::string_view separator;  // Empty if a reply has only one call.
  std::string_view closing;
  std::string_view arguments_key = "arguments";
  bool needs_marker = true;    // Otherwise a reply that starts with a call needs none.
  bool has_short_ids = false;  // The template insists on nine letters and digits.
  Lacks lacks = Lacks::kNothing;
  bool thinks = false;
};

// A template of no family that Weft knows gets Qwen's way of calling, and instructions in it.
Dialect DialectOf(std::string_view template_source);

}  // namespace weft
