#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace weft {

// A regular file, open and mapped for reading. Thread-safe.
class MappedFile {
 public:
  static absl::StatusOr<std::unique_ptr<MappedFile>> Open(const std::string& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // Copies from `offset` without touching the mapping. Use it for bulk data: the pages never count
  // against this process, and a file that shrank or a failing disk is an error, not a SIGBUS.
  absl::Status Read(int64_t offset, std::span<std::byte> into) const;

  // In nanoseconds, as it is now.
  absl::StatusOr<int64_t> ModificationTime() const;

 private:
  MappedFile(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  std::string path_;
  int descriptor_;
  std::span<const std::byte> bytes_;
};

}  // namespace weft
