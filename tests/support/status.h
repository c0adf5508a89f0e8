// GoogleTest helpers for absl::Status and absl::StatusOr.
#pragma once

#include <cstdlib>
#include <string>
#include <utility>

#include "base/status.h"
#include "gmock/gmock.h"

namespace weft::testing {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }

template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// The value of a call that the test needs to succeed.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) {
    ADD_FAILURE() << result.status();
    std::abort();
  }
  return *std::move(result);
}

}  // namespace weft::testing

#define EXPECT_OK(...) EXPECT_EQ(::weft::testing::StatusOf(__VA_ARGS__), absl::OkStatus())
#define ASSERT_OK(...) ASSERT_EQ(::weft::testing::StatusOf(__VA_ARGS__), absl::OkStatus())

// The call fails, and its message contains `text`.
#define EXPECT_ERROR(call, text) \
  EXPECT_THAT(::weft::Message(::weft::testing::StatusOf(call)), ::testing::HasSubstr(text))
