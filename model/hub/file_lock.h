#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace weft::hub {

// Keeps other processes out of a part of the cache. The system releases it if the holder dies.
class FileLock {
 public:
  // Creates the file and its folders if need be. If another process has the lock, says so and
  // waits for as long as a very large download may take.
  static absl::StatusOr<std::unique_ptr<FileLock>> Acquire(const std::string& path);

  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  explicit FileLock(int descriptor) : descriptor_(descriptor) {}

  const int descriptor_;
};

// Makes the folders that lead to the file at `path`.
absl::Status CreateFoldersFor(const std::string& path);

}  // namespace weft::hub
