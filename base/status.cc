#include "base/status.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace weft {

absl::Status ErrnoError(std::string_view action) {
  const int error = errno;
  return absl::ErrnoToStatus(error, std::string(action));
}

absl::Status Annotate(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}: {}", context, Message(status))};
}

void CheckFailed(const char* file, int line, const char* condition) {
  fmt::print(stderr, "{}:{}: bug in Weft: {} does not hold\n", file, line, condition);
  std::abort();
}

}  // namespace weft
