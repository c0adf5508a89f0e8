// The commands' files and standard streams.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

// All of a file, which may be a pipe, or of standard input for "-".
absl::StatusOr<std::string> ReadInput(const std::string& path);

// Writes to standard output at once. A failure is reported when the command ends.
void Print(std::string_view text);

}  // namespace weft
