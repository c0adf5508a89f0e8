// Files for tests.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weft::testing {

// A new folder, removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string Path(std::string_view name = "") const;

 private:
  std::string path_;
};

std::string ReadFile(const std::string& path);
void WriteFile(const std::string& path, std::string_view contents);

// `name` inside $WEFT_CONFORMANCE_DIR, the public test files. Without it, a test skips itself.
std::optional<std::string> ConformancePath(std::string_view name);

}  // namespace weft::testing
