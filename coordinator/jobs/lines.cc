#include "coordinator/jobs/lines.h"

#include <algorithm>

#include "base/status.h"
#include "base/units.h"
#include "coordinator/text/utf8.h"

namespace weft::jobs {
namespace {

constexpr int64_t kMostLineBytes = 32 * kMiB;  // As for the body of a request.
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

}  // namespace

absl::StatusOr<bool> Lines::Advance() {
  do {
    if (is_at_end_) return false;
    WEFT_RETURN_IF_ERROR(ReadLine());
    // Files that were joined have one each.
    if (text_.starts_with(kByteOrderMark)) text_.erase(0, kByteOrderMark.size());
  } while (text_.find_first_not_of(" \t") == std::string::npos);
  ++position_;
  if (const absl::Status valid = CheckUtf8(text_); !valid.ok()) {
    return InvalidArgument("{}; save the file as UTF-8", Message(valid));
  }
  if (text_.find('\0') != std::string::npos) {
    return InvalidArgument("it has a zero byte, so it is not UTF-8 text; save the file as UTF-8");
  }
  return true;
}

absl::Status Lines::ReadLine() {
  if (!std::exchange(is_in_line_, true)) {
    ++number_;
    text_.clear();
  }
  while (true) {
    if (offset_ == piece_.size()) {
      WEFT_ASSIGN_OR_RETURN(piece_, source_());
      offset_ = 0;
      is_at_end_ = piece_.empty();
      if (is_at_end_) return absl::OkStatus();
    }
    if (std::exchange(is_after_return_, false) && piece_[offset_] == '\n') ++offset_;
    const std::string_view rest = std::string_view{piece_}.substr(offset_);
    const size_t length =
        std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; }) - rest.begin();
    if (text_.size() + length > kMostLineBytes) {
      return InvalidArgument("it is over {}", FormatBytes(kMostLineBytes));
    }
    text_ += rest.substr(0, length);
    offset_ += length;
    if (length == rest.size()) continue;
    is_after_return_ = piece_[offset_++] == '\r';
    is_in_line_ = false;
    return absl::OkStatus();
  }
}

}  // namespace weft::jobs
