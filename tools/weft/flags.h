// How a subcommand declares its flags. CLI11 does the parsing, in main.cc: its header takes longer
// to compile than all the commands together.
#pragma once

#include <charconv>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/status.h"

namespace weft {

struct Flag {
  std::string names;        // "-m,--model", or "PROMPT" for a positional argument.
  std::string placeholder;  // For its value in the help. A switch has none.
  std::string help;
  std::function<absl::Status(const std::string& value)> set;
  bool required = false;
  bool list = false;  // It takes several values, and commas separate them too.
  std::string group;  // Its heading in the help. "hidden" has none.
};

template <typename Number>
absl::StatusOr<Number> ParseNumber(std::string_view text, Number least, Number most) {
  Number number{};
  const char* const end = text.data() + text.size();
  const std::from_chars_result read = std::from_chars(text.data(), end, number);
  if (read.ec == std::errc() && read.ptr == end && number >= least && number <= most) return number;
  return InvalidArgument("\"{}\" is not a {}number from {} to {}", text,
                         std::is_integral_v<Number> ? "whole " : "", least, most);
}

inline absl::StatusOr<Duration> ParseSeconds(std::string_view text) {
  WEFT_ASSIGN_OR_RETURN(const double seconds, ParseNumber(text, 0.0, 1e6));
  return FromSeconds(seconds);
}

inline absl::StatusOr<Duration> ParseDeadline(std::string_view text) {
  WEFT_ASSIGN_OR_RETURN(const double seconds, ParseNumber(text, 1.0, 1e6));
  return FromSeconds(seconds);
}

template <typename Value>
absl::StatusOr<Value> ParseChoice(
    std::string_view text, std::initializer_list<std::pair<std::string_view, Value>> choices) {
  std::string names;
  for (const auto& choice : choices) {
    if (choice.first == text) return choice.second;
    if (!names.empty()) names += &choice + 1 == choices.end() ? " or " : ", ";
    names += choice.first;
  }
  return InvalidArgument("\"{}\" is not {}", text, names);
}

// A flag as it was given, by its long name. A switch has no value.
struct GivenFlag {
  std::string name;
  std::optional<std::string> value;
};

// The same again, for another command.
std::vector<std::string> ToArguments(const std::vector<GivenFlag>& flags);

// Values are written through the references given here, which must last until the command has run.
class Flags {
 public:
  // Later flags go under this heading.
  void Group(std::string heading) { group_ = std::move(heading); }

  Flag& Add(const std::string& names, const std::string& placeholder, const std::string& help,
            std::function<absl::Status(const std::string&)> set);
  Flag& Switch(const std::string& names, bool& value, const std::string& help);
  Flag& Text(const std::string& names, const std::string& placeholder, std::string& value,
             const std::string& help);
  // The same, but never empty: an unset shell variable must not pass for an absent flag.
  Flag& Path(const std::string& names, const std::string& placeholder, std::string& value,
             const std::string& help);

  // `parse` gives a StatusOr of something that can be assigned to `value`.
  template <typename Value, typename Parse>
  Flag& Parsed(const std::string& names, const std::string& placeholder, Value& value, Parse parse,
               const std::string& help) {
    return Add(names, placeholder, help, [&value, parse](const std::string& text) {
      WEFT_ASSIGN_OR_RETURN(value, parse(text));
      return absl::OkStatus();
    });
  }

  template <typename Value>
  Flag& Count(const std::string& names, Value& value, int least, int most,
              const std::string& help) {
    return Parsed(
        names, "N", value, [=](std::string_view text) { return ParseNumber(text, least, most); },
        help);
  }

  // For any number that `set` takes.
  template <typename Number>
  Flag& Setter(const std::string& names, Number least, Number most, std::function<void(Number)> set,
               const std::string& help) {
    return Add(names, std::is_integral_v<Number> ? "N" : "X", help, [=](const std::string& text) {
      WEFT_ASSIGN_OR_RETURN(const Number number, ParseNumber(text, least, most));
      set(number);
      return absl::OkStatus();
    });
  }

  // Those flags that `declare` adds will also be listed in `given`, if they are.
  void Record(std::vector<GivenFlag>& given, const std::function<void()>& declare);

  std::vector<Flag>& all() { return flags_; }

 private:
  std::string group_ = "Options";
  std::vector<Flag> flags_;
};

// Upper bounds that only a slip of the finger would pass.
inline constexpr int kMostTokens = 1 << 30;
inline constexpr int kMostThreads = 1024;
inline constexpr int kMostWorkers = 4096;

}  // namespace weft
