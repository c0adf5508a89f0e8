#include "tools/weft/io.h"

#include <cstdio>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"

namespace weft {

absl::StatusOr<std::string> ReadInput(const std::string& path) {
  std::FILE* const file = path == "-" ? stdin : std::fopen(path.c_str(), "rb");
  if (file == nullptr) return ErrnoError("cannot open " + path);
  const absl::Cleanup close = [&] {
    if (file != stdin) std::fclose(file);
  };
  std::string contents;
  char block[65536];
  while (const size_t count = std::fread(block, 1, sizeof block, file)) {
    contents.append(block, count);
  }
  if (std::ferror(file) != 0) return ErrnoError("cannot read " + path);
  return contents;
}

void Print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

}  // namespace weft
