// Sizes, and the integer arithmetic that goes with them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

template <typename T>
constexpr T DivideRoundingUp(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T RoundUp(T value, std::type_identity_t<T> multiple) {
  return DivideRoundingUp(value, multiple) * multiple;
}

// "512 B", "1.50 GiB".
std::string FormatBytes(int64_t bytes);

// Reads a number with an optional unit: B, KiB to TiB, KB to TB (powers of 1,000), or K to T
// (powers of 1,024), in any case.
absl::StatusOr<int64_t> ParseBytes(std::string_view text);

}  // namespace weft
