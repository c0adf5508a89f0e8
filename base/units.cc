#include "base/units.h"

#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace weft {
namespace {

constexpr std::string_view kPrefixes = "KMGT";

// The bytes in `unit`, which is in capitals, or 0 if it is no unit.
double UnitBytes(std::string_view unit) {
  if (unit.empty() || unit == "B") return 1;
  const size_t prefix = kPrefixes.find(unit.front());
  if (prefix == std::string_view::npos) return 0;
  unit.remove_prefix(1);
  if (unit == "B") return std::pow(1000.0, prefix + 1);
  return unit.empty() || unit == "IB" ? std::pow(1024.0, prefix + 1) : 0;
}

}  // namespace

std::string FormatBytes(int64_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / kKiB;
  size_t prefix = 0;
  for (; value >= 1024 && prefix + 1 < kPrefixes.size(); ++prefix) value /= 1024;
  return fmt::format("{:.{}f} {}iB", value, value < 10 ? 2 : 1, kPrefixes[prefix]);
}

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  double number = 0;
  const char* const end = text.data() + text.size();
  const char* const unit = std::from_chars(text.data(), end, number).ptr;
  const double bytes =
      number * UnitBytes(absl::AsciiStrToUpper(absl::StripAsciiWhitespace(std::string(unit, end))));
  if (!(bytes >= 1 && bytes < 0x1p56)) {
    return InvalidArgument("\"{}\" is not a size such as 512MiB or 8GiB", text);
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace weft
