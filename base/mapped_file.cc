#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/status.h"

namespace weft {

absl::StatusOr<std::unique_ptr<MappedFile>> MappedFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return ErrnoError("cannot open " + path);
  std::unique_ptr<MappedFile> file(new MappedFile(path, descriptor));

  struct stat info {};
  if (fstat(descriptor, &info) != 0) return ErrnoError("cannot examine " + path);
  if (!S_ISREG(info.st_mode)) return InvalidArgument("{} is not a regular file", path);
  if (info.st_size == 0) return file;

  void* data = mmap(nullptr, info.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (data == MAP_FAILED) return ErrnoError("cannot map " + path);
  file->bytes_ = {static_cast<const std::byte*>(data), static_cast<size_t>(info.st_size)};
  return file;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
  close(descriptor_);
}

absl::StatusOr<int64_t> MappedFile::ModificationTime() const {
  struct stat info {};
  if (fstat(descriptor_, &info) != 0) return ErrnoError("cannot examine " + path_);
  return info.st_mtim.tv_sec * 1'000'000'000 + info.st_mtim.tv_nsec;
}

absl::Status MappedFile::Read(int64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(descriptor_, into.data(), into.size(), offset));
    if (count < 0) return ErrnoError("cannot read " + path_);
    if (count == 0) return DataLoss("{} has shrunk: it ends before byte {}", path_, offset);
    offset += count;
    into = into.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace weft
