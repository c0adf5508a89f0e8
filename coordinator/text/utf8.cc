#include "coordinator/text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "base/status.h"

namespace weft {
namespace {

struct Sequence {
  size_t length;  // At least 1.
  enum { kCharacter, kCutShort, kStray } kind;
};

// The longest start of `bytes` that is a character or the start of one. utf8proc cannot tell the
// second from a stray byte, which a stream must. The ranges are table 3-7 of the Unicode standard.
Sequence FirstSequence(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {1, Sequence::kCharacter};
  if (lead < 0xC2 || lead > 0xF4) return {1, Sequence::kStray};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < length; ++i, low = 0x80, high = 0xBF) {
    if (i == bytes.size()) return {i, Sequence::kCutShort};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {i, Sequence::kStray};
  }
  return {length, Sequence::kCharacter};
}

int CombiningClass(utf8proc_int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

}  // namespace

absl::Status CheckUtf8(std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size();) {
    const Sequence sequence = FirstSequence(bytes.substr(offset));
    if (sequence.kind != Sequence::kCharacter) {
      return InvalidArgument("the text is not valid UTF-8: byte 0x{:02X} at offset {}",
                             static_cast<uint8_t>(bytes[offset]), offset);
    }
    offset += sequence.length;
  }
  return absl::OkStatus();
}

std::string ValidUtf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const Sequence sequence = FirstSequence(bytes);
    text += sequence.kind == Sequence::kCharacter ? bytes.substr(0, sequence.length) : "\uFFFD";
    bytes.remove_prefix(sequence.length);
  }
  return text;
}

size_t IncompleteUtf8Tail(std::string_view bytes) {
  for (size_t tail = 1; tail <= std::min<size_t>(3, bytes.size()); ++tail) {
    if (FirstSequence(bytes.substr(bytes.size() - tail)).kind == Sequence::kCutShort) return tail;
  }
  return 0;
}

char32_t NextCodePoint(std::string_view text, size_t& offset) {
  utf8proc_int32_t code_point = 0;
  const utf8proc_ssize_t length =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data() + offset),
                       static_cast<utf8proc_ssize_t>(text.size() - offset), &code_point);
  WEFT_CHECK(length > 0);
  offset += length;
  return code_point;
}

size_t SkipWhiteSpace(std::string_view text, size_t offset) {
  for (size_t next = offset; offset < text.size(); offset = next) {
    const char32_t c = NextCodePoint(text, next);
    const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(c));
    const bool separates = category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
    if (!separates && (c < '\t' || c > '\r') && c != 0x85) break;
  }
  return offset;
}

std::string ToUtf8(char32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes;
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

// In three steps, because utf8proc's own NFC orders a run of combining marks in quadratic time.
std::string NormalizeNfc(std::string_view text) {
  // Nothing below U+0300, whose first byte is 0xCC, composes with what precedes it.
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0xCC; })) return std::string(text);
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

  std::vector<utf8proc_int32_t> points;
  for (size_t offset = 0; offset < text.size();) {
    std::array<utf8proc_int32_t, 8> parts;  // A canonical decomposition has at most 4.
    const auto point = static_cast<utf8proc_int32_t>(NextCodePoint(text, offset));
    const auto count =
        utf8proc_decompose_char(point, parts.data(), parts.size(), kOptions, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
  }

  for (auto run = points.begin(); run != points.end();) {
    const auto end = std::ranges::find(run, points.end(), 0, CombiningClass);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, CombiningClass);
    run = end == run ? end + 1 : end;
  }

  points.resize(utf8proc_normalize_utf32(points.data(), std::ssize(points), kOptions));
  std::string normal;
  for (const utf8proc_int32_t point : points) normal += ToUtf8(point);
  return normal;
}

}  // namespace weft
