#include "model/hub/reference.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace weft::hub {
namespace {

bool IsName(std::string_view name) {
  return !name.empty() && name.front() != '.' && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  });
}

}  // namespace

absl::StatusOr<Reference> Reference::Parse(std::string_view text) {
  const std::string_view rest = text.starts_with(kScheme) ? text.substr(kScheme.size()) : "";
  const size_t colon = rest.find(':');
  const std::string_view repository = rest.substr(0, colon);
  const std::string_view quant = colon == std::string_view::npos ? "" : rest.substr(colon + 1);
  const size_t slash = repository.find('/');
  if (slash == std::string_view::npos || !IsName(repository.substr(0, slash)) ||
      !IsName(repository.substr(slash + 1)) || rest.ends_with(':')) {
    return InvalidArgument("\"{}\" is not of the form hf:OWNER/REPO or hf:OWNER/REPO:QUANT", text);
  }
  return Reference{std::string(repository), std::string(quant)};
}

}  // namespace weft::hub
