// Errors. Whatever a file, client, peer or device can get wrong is an absl::Status whose message
// names the thing and the value. Only Weft's own bugs abort, through WEFT_CHECK.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "fmt/core.h"

namespace weft {

// Makes a status of one code from a format string: NotFound("no tensor {}", name).
template <absl::StatusCode kCode>
struct ErrorMaker {
  template <typename... Args>
  absl::Status operator()(fmt::format_string<Args...> format, Args&&... args) const {
    return {kCode, fmt::format(format, std::forward<Args>(args)...)};
  }
};

inline constexpr ErrorMaker<absl::StatusCode::kAlreadyExists> AlreadyExists;
inline constexpr ErrorMaker<absl::StatusCode::kCancelled> Cancelled;
inline constexpr ErrorMaker<absl::StatusCode::kDataLoss> DataLoss;
inline constexpr ErrorMaker<absl::StatusCode::kDeadlineExceeded> DeadlineExceeded;
inline constexpr ErrorMaker<absl::StatusCode::kFailedPrecondition> FailedPrecondition;
inline constexpr ErrorMaker<absl::StatusCode::kInternal> Internal;
inline constexpr ErrorMaker<absl::StatusCode::kInvalidArgument> InvalidArgument;
inline constexpr ErrorMaker<absl::StatusCode::kNotFound> NotFound;
inline constexpr ErrorMaker<absl::StatusCode::kPermissionDenied> PermissionDenied;
inline constexpr ErrorMaker<absl::StatusCode::kResourceExhausted> ResourceExhausted;
inline constexpr ErrorMaker<absl::StatusCode::kUnauthenticated> Unauthenticated;
inline constexpr ErrorMaker<absl::StatusCode::kUnavailable> Unavailable;
inline constexpr ErrorMaker<absl::StatusCode::kUnimplemented> Unimplemented;

// "`action`: what errno says", with a code to match.
absl::Status ErrnoError(std::string_view action);

// The same status with "`context`: " before its message. OK stays OK.
absl::Status Annotate(const absl::Status& status, std::string_view context);

// A word that programs can tell this error by, such as "context_length_exceeded", or the name of
// the field that it is about.
enum class Detail { kReason, kField };
absl::Status WithDetail(absl::Status status, Detail kind, std::string_view text);
std::optional<std::string> DetailOf(const absl::Status& status, Detail kind);

inline std::string Message(const absl::Status& status) { return std::string{status.message()}; }

[[noreturn]] void CheckFailed(const char* file, int line, const char* condition);

}  // namespace weft

#define WEFT_CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::weft::CheckFailed(__FILE__, __LINE__, #condition))

#define WEFT_RETURN_IF_ERROR(...)                                                        \
  do {                                                                                   \
    if (absl::Status weft_status = (__VA_ARGS__); !weft_status.ok()) return weft_status; \
  } while (false)

// WEFT_ASSIGN_OR_RETURN(const int count, CountOrError());
#define WEFT_ASSIGN_OR_RETURN(target, ...) \
  WEFT_ASSIGN_OR_RETURN_AS(WEFT_CONCATENATE(weft_result_, __LINE__), target, __VA_ARGS__)

#define WEFT_ASSIGN_OR_RETURN_AS(result, target, ...) \
  auto result = (__VA_ARGS__);                        \
  if (!result.ok()) return result.status();           \
  target = *std::move(result)

#define WEFT_CONCATENATE(a, b) WEFT_CONCATENATE_EXPANDED(a, b)
#define WEFT_CONCATENATE_EXPANDED(a, b) a##b
