#include "tools/weft/io.h"

#include "base/status.h"
#include "base/units.h"

namespace weft {

absl::StatusOr<std::function<absl::StatusOr<std::string>()>> OpenInput(const std::string& path) {
  OpenFile opened(path == "-" ? stdin : std::fopen(path.c_str(), "rbe"));
  if (!opened) return ErrnoError("cannot open " + path);
  return [path, file = std::shared_ptr(std::move(opened))]() -> absl::StatusOr<std::string> {
    std::string bytes(256 * kKiB, '\0');
    bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
    if (std::ferror(file.get()) != 0) return ErrnoError("cannot read " + path);
    return bytes;
  };
}

absl::StatusOr<std::string> ReadInput(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const auto read, OpenInput(path));
  for (std::string contents;;) {
    WEFT_ASSIGN_OR_RETURN(const std::string bytes, read());
    if (bytes.empty()) return contents;
    contents += bytes;
  }
}

void Print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

void PrintAside(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace weft
