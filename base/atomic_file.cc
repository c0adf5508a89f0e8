#include "base/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdio>
#include <random>

#include "base/status.h"
#include "base/units.h"

namespace weft {
namespace {

// With its final slash.
std::string FolderOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

}  // namespace

AtomicFile::AtomicFile(const std::string& path)
    : path_(path),
      temporary_path_(fmt::format("{}.weft-{:08x}.tmp", FolderOf(path), std::random_device()())) {}

absl::StatusOr<std::unique_ptr<AtomicFile>> AtomicFile::Create(const std::string& path) {
  if (path.empty()) return InvalidArgument("cannot write a file with an empty name");
  // Renaming over a device such as /dev/null would replace the device.
  if (struct stat info{}; stat(path.c_str(), &info) == 0 && !S_ISREG(info.st_mode)) {
    return InvalidArgument("cannot write {}: it is not a regular file", path);
  }

  std::unique_ptr<AtomicFile> file(new AtomicFile(path));
  file->descriptor_ = open(FolderOf(path).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (file->descriptor_ < 0) {  // NFS, for one, has no nameless files.
    file->descriptor_ =
        open(file->temporary_path_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (file->descriptor_ < 0) return ErrnoError("cannot create " + path);
    file->named_ = true;
  }
  return file;
}

AtomicFile::~AtomicFile() {
  if (named_) unlink(temporary_path_.c_str());
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status AtomicFile::CheckRoom(int64_t bytes) const {
  struct statvfs disk {};
  // Some network file systems report no size.
  if (fstatvfs(descriptor_, &disk) != 0 || disk.f_blocks == 0) return absl::OkStatus();
  const uint64_t room = disk.f_bavail * disk.f_frsize;
  if (static_cast<uint64_t>(bytes) <= room) return absl::OkStatus();
  return ResourceExhausted("cannot write {}: it takes {} and the disk has {} free", path_,
                           FormatBytes(bytes), FormatBytes(static_cast<int64_t>(room)));
}

absl::Status AtomicFile::Append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) return ErrnoError("cannot write " + path_);
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Prepare() {
  if (fsync(descriptor_) != 0) return ErrnoError("cannot write " + path_);
  if (!named_) {  // A link cannot replace a file, so it goes by way of the temporary name.
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_path_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return ErrnoError("cannot create " + path_);
    }
    named_ = true;
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Commit() {
  WEFT_RETURN_IF_ERROR(Prepare());
  if (rename(temporary_path_.c_str(), path_.c_str()) != 0) {
    return ErrnoError("cannot create " + path_);
  }
  named_ = false;
  return absl::OkStatus();
}

absl::Status WriteFileAtomically(const std::string& path, std::string_view contents) {
  WEFT_ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path));
  WEFT_RETURN_IF_ERROR(file->Append(std::as_bytes(std::span(contents))));
  return file->Commit();
}

}  // namespace weft
