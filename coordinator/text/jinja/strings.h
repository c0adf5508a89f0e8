// Python's string operations, on valid UTF-8. Each byte of a result keeps the mark that it came
// with. All take linear or n log n time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "coordinator/text/jinja/value.h"

namespace weft::jinja {

inline constexpr size_t kNowhere = std::string_view::npos;

enum class Side { kLeft, kRight, kBoth };
enum class Case { kLower, kUpper, kCapitalized, kTitleMethod, kTitleFilter };

bool IsSpace(char32_t code_point);
bool IsPrintable(char32_t code_point);

// The offset in bytes of the first or last occurrence, or npos.
size_t Find(std::string_view text, std::string_view part, size_t from = 0);
size_t FindLast(std::string_view text, std::string_view part);

// Without `characters`, strips white space.
std::string_view Strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters = {});
MarkedText Strip(const MarkedText& text, Side side, const Value& characters_or_none);

// A negative `limit` is no limit. `side` is where the splitting starts.
std::vector<Value> Split(Budget& budget, const MarkedText& text, const Value& separator_or_none,
                         int64_t limit, Side side);
std::vector<Value> SplitLines(Budget& budget, const MarkedText& text, bool keep_ends);
Value Replace(Budget& budget, const MarkedText& text, std::string_view old_text,
              const MarkedText& new_text, int64_t limit);

// Maps one character to one, so "ß" does not become "SS".
Value ChangeCase(Budget& budget, const MarkedText& text, Case target);

// Gives markup, and leaves markup as it is.
Value EscapeHtml(Budget& budget, const Value& string);

}  // namespace weft::jinja
