#include "tools/weft/flags.h"

namespace weft {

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

}  // namespace weft
