#include "model/hub/manifest.h"

#include <sys/stat.h>

#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/atomic_file.h"
#include "base/log.h"
#include "base/status.h"
#include "model/hub/download.h"

namespace weft::hub {
namespace {

constexpr std::string_view kLastLine = "end";

// The line for `file` as it is now in `folder`.
std::string Line(const std::string& folder, const RemoteFile& file) {
  struct stat info {};
  stat((folder + "/" + file.path).c_str(), &info);  // A missing file has zeros.
  return fmt::format("{}\t{}.{:09}\t{}\t{}", info.st_size, info.st_mtim.tv_sec,
                     info.st_mtim.tv_nsec, file.checksum, file.path);
}

}  // namespace

absl::Status WriteManifest(const std::string& path, const std::string& folder,
                           std::span<const RemoteFile> files) {
  std::string text;
  for (const RemoteFile& file : files) text += Line(folder, file) + "\n";
  return WriteFileAtomically(path, fmt::format("{}{}\n", text, kLastLine));
}

std::optional<std::vector<RemoteFile>> ReadManifest(const std::string& path,
                                                    const std::string& folder) {
  std::ifstream manifest(path);
  std::vector<RemoteFile> files;
  bool touched = false;
  std::string line;
  while (std::getline(manifest, line) && line != kLastLine) {
    const std::vector<std::string> fields = absl::StrSplit(line, '\t');
    RemoteFile& file = files.emplace_back();
    if (manifest.eof() || fields.size() != 4 || !absl::SimpleAtoi(fields[0], &file.size)) {
      return std::nullopt;
    }
    file.checksum = fields[2];
    file.path = fields[3];
    if (Line(folder, file) == line) continue;
    if (const absl::Status verdict = Verify(folder + "/" + file.path, file); !verdict.ok()) {
      LogDebug("the cache in {} needs repair: {}", folder, Message(verdict));
      return std::nullopt;
    }
    touched = true;
  }
  if (line != kLastLine || files.empty()) return std::nullopt;
  // A cache that is read-only still works, though it is checked each time.
  if (touched) WriteManifest(path, folder, files).IgnoreError();
  return files;
}

}  // namespace weft::hub
