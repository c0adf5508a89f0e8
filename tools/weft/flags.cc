#include "tools/weft/flags.h"

#include <span>

namespace weft {

std::vector<std::string> ToArguments(const std::vector<GivenFlag>& flags) {
  std::vector<std::string> arguments;
  for (const auto& [name, value] : flags) {
    arguments.push_back(name);
    if (value) arguments.push_back(*value);
  }
  return arguments;
}

Flag& Flags::Add(const std::string& names, const std::string& placeholder, const std::string& help,
                 std::function<absl::Status(const std::string&)> set) {
  return flags_.emplace_back(Flag{.names = names,
                                  .placeholder = placeholder,
                                  .help = help,
                                  .set = std::move(set),
                                  .group = group_});
}

Flag& Flags::Switch(const std::string& names, bool& value, const std::string& help) {
  return Add(names, "", help, [&value](const std::string&) {
    value = true;
    return absl::OkStatus();
  });
}

Flag& Flags::Text(const std::string& names, const std::string& placeholder, std::string& value,
                  const std::string& help) {
  return Parsed(
      names, placeholder, value,
      [](const std::string& text) { return absl::StatusOr<std::string>(text); }, help);
}

Flag& Flags::Path(const std::string& names, const std::string& placeholder, std::string& value,
                  const std::string& help) {
  const auto parse = [](const std::string& text) -> absl::StatusOr<std::string> {
    if (text.empty()) return InvalidArgument("the path is empty");
    return text;
  };
  return Parsed(names, placeholder, value, parse, help);
}

void Flags::Record(std::vector<GivenFlag>& given, const std::function<void()>& declare) {
  const size_t first = flags_.size();
  declare();
  for (Flag& flag : std::span(flags_).subspan(first)) {
    flag.set = [&given, flag](const std::string& value) {
      given.push_back({flag.names.substr(flag.names.rfind(',') + 1),
                       flag.placeholder.empty() ? std::nullopt : std::optional(value)});
      return flag.set(value);
    };
  }
}

}  // namespace weft
