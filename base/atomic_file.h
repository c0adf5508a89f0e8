#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

// A file that appears at its path whole or not at all. Whatever was at the path stays until Commit
// succeeds. The unfinished file has no name where the file system allows that, so not even a
// SIGKILL leaves it behind; elsewhere the destructor removes it. Not thread-safe.
class AtomicFile {
 public:
  static absl::StatusOr<std::unique_ptr<AtomicFile>> Create(const std::string& path);

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Fails now, rather than after minutes of writing, if the disk has no room for `bytes`.
  absl::Status CheckRoom(int64_t bytes) const;

  absl::Status Append(std::span<const std::byte> bytes);

  // Waits until the disk has what was appended, and gives the file a temporary name, which a
  // SIGKILL would leave behind. Commit then has only to rename it.
  absl::Status Prepare();

  // Prepares the file and gives it its name. Call it once, last.
  absl::Status Commit();

 private:
  explicit AtomicFile(const std::string& path);

  const std::string path_;
  const std::string temporary_path_;
  int descriptor_ = -1;
  bool named_ = false;  // The file is at temporary_path_.
};

absl::Status WriteFileAtomically(const std::string& path, std::string_view contents);

}  // namespace weft
