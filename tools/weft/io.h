// The commands' files and standard streams.
#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

struct FileCloser {
  void operator()(std::FILE* file) const {
    if (file != stdin && file != stdout) std::fclose(file);
  }
};
using OpenFile = std::unique_ptr<std::FILE, FileCloser>;

// A file, which may be a pipe, or standard input for "-". Each call gives its next bytes, or none
// at its end.
absl::StatusOr<std::function<absl::StatusOr<std::string>()>> OpenInput(const std::string& path);
// All of it.
absl::StatusOr<std::string> ReadInput(const std::string& path);

// Writes to standard output at once. A failure is reported when the command ends.
void Print(std::string_view text);
// Writes to standard error. A failure is ignored, since there is nowhere to report it.
void PrintAside(std::string_view text);

}  // namespace weft
