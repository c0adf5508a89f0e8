#include "base/status.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/cord.h"

namespace weft {
namespace {

const char* PayloadName(Detail kind) {
  return kind == Detail::kReason ? "weft/reason" : "weft/field";
}

}  // namespace

absl::Status ErrnoError(std::string_view action) {
  const int error = errno;
  return absl::ErrnoToStatus(error, std::string(action));
}

absl::Status Annotate(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  absl::Status annotated(status.code(), fmt::format("{}: {}", context, Message(status)));
  status.ForEachPayload(
      [&](auto name, const absl::Cord& text) { annotated.SetPayload(name, text); });
  return annotated;
}

absl::Status WithDetail(absl::Status status, Detail kind, std::string_view text) {
  status.SetPayload(PayloadName(kind), absl::Cord(std::string(text)));
  return status;
}

std::optional<std::string> DetailOf(const absl::Status& status, Detail kind) {
  const auto payload = status.GetPayload(PayloadName(kind));
  if (!payload) return std::nullopt;
  return static_cast<std::string>(*payload);
}

void CheckFailed(const char* file, int line, const char* condition) {
  fmt::print(stderr, "{}:{}: bug in Weft: {} does not hold\n", file, line, condition);
  std::abort();
}

}  // namespace weft
