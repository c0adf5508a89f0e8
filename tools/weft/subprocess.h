// Other programs, without a shell.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

// Its absolute path.
std::string ThisProgram();

// The first argument is looked for on the PATH.
absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& arguments);

// Waits for it, and returns its standard output. If it fails, the message has its standard error.
absl::StatusOr<std::string> OutputOf(const std::vector<std::string>& arguments,
                                     std::string_view input = "");

// As one word of a shell's command.
std::string ShellQuoted(std::string_view text);

}  // namespace weft
