#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace weft::jobs {

// Gives a file's next bytes, or none at its end.
using Source = std::function<absl::StatusOr<std::string>()>;

// The lines of a file that are not blank, without byte-order marks and without their endings, which
// may be any system's. It holds one line and one of the source's pieces.
class Lines {
 public:
  explicit Lines(Source source) : source_(std::move(source)) {}

  // False at the end. A line that is too long or is not UTF-8 is an InvalidArgument error.
  // After an error of the source's, it may be called again.
  absl::StatusOr<bool> Advance();

  const std::string& text() const { return text_; }
  // As an editor counts it.
  int64_t number() const { return number_; }
  // How many came before it, blank ones aside.
  int64_t position() const { return position_; }

 private:
  absl::Status ReadLine();

  Source source_;
  std::string piece_;
  size_t offset_ = 0;
  bool is_after_return_ = false;
  bool is_in_line_ = false;
  bool is_at_end_ = false;
  std::string text_;
  int64_t number_ = 0;
  int64_t position_ = -1;
};

}  // namespace weft::jobs
