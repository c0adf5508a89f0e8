#include "tests/support/files.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/status.h"

namespace weft::testing {

TemporaryFolder::TemporaryFolder()
    : path_(std::filesystem::temp_directory_path() / "weft-test-XXXXXX") {
  WEFT_CHECK(mkdtemp(path_.data()) != nullptr);
}

TemporaryFolder::~TemporaryFolder() { std::filesystem::remove_all(path_); }

std::string TemporaryFolder::Path(std::string_view name) const {
  return std::filesystem::path(path_) / name;
}

std::string ReadFile(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  WEFT_CHECK(file.is_open());
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

void WriteFile(const std::string& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  WEFT_CHECK((file << contents << std::flush).good());
}

std::optional<std::string> ConformancePath(std::string_view name) {
  const char* folder = std::getenv("WEFT_CONFORMANCE_DIR");
  if (folder == nullptr) return std::nullopt;
  return std::filesystem::path(folder) / name;
}

}  // namespace weft::testing
