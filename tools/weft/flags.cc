#include "tools/weft/flags.h"

namespace weft {

Flag& Flags::Add(std::string names, std::string placeholder, std::string help,
                 std::function<absl::Status(const std::string&)> set) {
  return flags_.emplace_back(Flag{.names = std::move(names),
                                  .placeholder = std::move(placeholder),
                                  .help = std::move(help),
                                  .set = std::move(set),
                                  .group = group_});
}

Flag& Flags::Switch(std::string names, bool& value, std::string help) {
  return Add(std::move(names), "", std::move(help), [&value](const std::string&) {
    value = true;
    return absl::OkStatus();
  });
}

Flag& Flags::Text(std::string names, std::string placeholder, std::string& value,
                  std::string help) {
  return Parsed(
      std::move(names), std::move(placeholder), value,
      [](const std::string& text) { return absl::StatusOr<std::string>(text); }, std::move(help));
}

}  // namespace weft
