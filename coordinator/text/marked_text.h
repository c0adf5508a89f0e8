#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace weft {

// Text that knows which of its bytes are trusted to spell control tokens. In a chat prompt those
// are the bytes copied from the template. Text is untrusted unless it is made by Trusted(), so an
// operation that forgets the marks errs on the safe side.
class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string_view untrusted) { Append(untrusted); }

  static MarkedText Trusted(std::string_view text) {
    MarkedText result;
    result.Append(text, /*trusted=*/true);
    return result;
  }

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  bool IsTrusted(size_t offset) const { return marks_[offset] != 0; }

  void Append(std::string_view text, bool trusted = false) {
    bytes_ += text;
    marks_.append(text.size(), static_cast<char>(trusted));
  }

  void Append(const MarkedText& text, size_t offset = 0, size_t length = std::string::npos) {
    bytes_.append(text.bytes_, offset, length);
    marks_.append(text.marks_, offset, length);
  }

  MarkedText Slice(size_t offset, size_t length = std::string::npos) const {
    MarkedText result;
    result.Append(*this, offset, length);
    return result;
  }

 private:
  std::string bytes_;
  std::string marks_;  // One for each byte.
};

}  // namespace weft
