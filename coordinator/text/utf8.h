// UTF-8: validation, repair, code points and normalization.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace weft {

// Fails with the offset of the first byte that is not part of a character.
absl::Status CheckUtf8(std::string_view bytes);

// `bytes`, with U+FFFD in place of each stray byte and each character that is cut short.
std::string ValidUtf8(std::string_view bytes);

// How many of the last bytes start a character that more bytes could complete: 0 to 3.
size_t IncompleteUtf8Tail(std::string_view bytes);

// The functions below take valid UTF-8.

inline bool IsContinuationByte(char byte) { return (byte & 0xC0) == 0x80; }

// Those that start in `bytes`, which may begin or end in the middle of one.
inline int64_t CountCharacters(std::string_view bytes) {
  return std::ssize(bytes) - std::ranges::count_if(bytes, IsContinuationByte);
}

// Reads the character at `offset` and moves `offset` past it.
char32_t NextCodePoint(std::string_view text, size_t& offset);

// The offset of the first character from `offset` on that is not Unicode's White_Space.
size_t SkipWhiteSpace(std::string_view text, size_t offset);

std::string ToUtf8(char32_t code_point);

// Unicode normalization form C, in n log n time.
std::string NormalizeNfc(std::string_view text);

}  // namespace weft
