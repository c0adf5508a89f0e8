#include "model/hub/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "absl/time/clock.h"
#include "base/log.h"
#include "base/status.h"

namespace weft::hub {
namespace {

constexpr absl::Duration kLongestWait = absl::Hours(6);
constexpr absl::Duration kPollInterval = absl::Milliseconds(50);

}  // namespace

absl::StatusOr<std::unique_ptr<FileLock>> FileLock::Acquire(const std::string& path) {
  WEFT_RETURN_IF_ERROR(CreateFoldersFor(path));
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return ErrnoError("cannot create " + path);
  std::unique_ptr<FileLock> lock(new FileLock(descriptor));

  const absl::Time deadline = absl::Now() + kLongestWait;
  for (bool first = true; flock(descriptor, LOCK_EX | LOCK_NB) != 0; first = false) {
    if (errno != EWOULDBLOCK) return ErrnoError("cannot lock " + path);
    if (absl::Now() > deadline) {
      return DeadlineExceeded("another process has held {} for {}", path,
                              absl::FormatDuration(kLongestWait));
    }
    if (first) LogInfo("waiting for another process that is preparing this model ({})", path);
    absl::SleepFor(kPollInterval);
  }
  return lock;
}

FileLock::~FileLock() { close(descriptor_); }

absl::Status CreateFoldersFor(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return FailedPrecondition("cannot create {}: {}", folder.string(), error.message());
  return absl::OkStatus();
}

}  // namespace weft::hub
