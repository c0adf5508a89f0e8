#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft::hub {

inline constexpr std::string_view kScheme = "hf:";

// hf:OWNER/REPO[:QUANT]
struct Reference {
  static absl::StatusOr<Reference> Parse(std::string_view text);

  std::string repository;  // OWNER/REPO, safe as it is in a path or a URL.
  std::string quant;       // As typed, or empty.
};

}  // namespace weft::hub
