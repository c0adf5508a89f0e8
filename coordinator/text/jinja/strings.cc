#include "coordinator/text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <set>
#include <string>

#include "coordinator/text/jinja/error.h"
#include "coordinator/text/utf8.h"

namespace weft::jinja {
namespace {

utf8proc_category_t Category(char32_t point) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(point));
}

// The length of the run at one end of `text` whose characters all satisfy `belongs`.
size_t RunLength(std::string_view text, Side side, const auto& belongs) {
  size_t length = 0;
  while (length < text.size()) {
    size_t begin = side == Side::kLeft ? length : text.size() - length - 1;
    while (IsContinuationByte(text[begin])) --begin;
    size_t end = begin;
    if (!belongs(NextCodePoint(text, end))) break;
    length += end - begin;
  }
  return length;
}

// `part` is a view into `text`.
MarkedText MarkedPart(const MarkedText& text, std::string_view part) {
  return text.Slice(part.data() - text.view().data(), part.size());
}

std::string Reversed(std::string_view text) { return {text.rbegin(), text.rend()}; }

bool IsLineBreak(char32_t c) {
  return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
         c == 0x2029;
}

bool StartsWord(Case target, char32_t previous) {
  if (target == Case::kTitleMethod) {
    return Category(previous) < UTF8PROC_CATEGORY_LU || Category(previous) > UTF8PROC_CATEGORY_LT;
  }
  return target == Case::kTitleFilter &&
         (IsSpace(previous) || std::u32string_view(U"-({[<").find(previous) != kNowhere);
}

}  // namespace

bool IsSpace(char32_t code_point) {
  return code_point == '\t' || code_point == 0x1F || IsLineBreak(code_point) ||
         Category(code_point) == UTF8PROC_CATEGORY_ZS;
}

bool IsPrintable(char32_t code_point) {
  // The separators and the control categories come last.
  const utf8proc_category_t category = Category(code_point);
  return code_point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

// memmem takes linear time, and std::string_view::find does not.
size_t Find(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? kNowhere : static_cast<const char*>(found) - text.data();
}

size_t FindLast(std::string_view text, std::string_view part) {
  const size_t from_end = Find(Reversed(text), Reversed(part));
  return from_end == kNowhere ? kNowhere : text.size() - from_end - part.size();
}

std::string_view Strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters) {
  std::set<char32_t> set;
  for (size_t i = 0; characters && i < characters->size();) {
    set.insert(NextCodePoint(*characters, i));
  }
  const auto strips = [&](char32_t c) { return characters ? set.contains(c) : IsSpace(c); };
  if (side != Side::kRight) text.remove_prefix(RunLength(text, Side::kLeft, strips));
  if (side != Side::kLeft) text.remove_suffix(RunLength(text, Side::kRight, strips));
  return text;
}

MarkedText Strip(const MarkedText& text, Side side, const Value& characters_or_none) {
  std::optional<std::string_view> characters;
  if (!characters_or_none.is(Type::kNone)) characters = characters_or_none.view();
  return MarkedPart(text, Strip(text.view(), side, characters));
}

std::vector<Value> Split(Budget& budget, const MarkedText& text, const Value& separator_or_none,
                         int64_t limit, Side side) {
  std::vector<Value> parts;
  std::string_view rest = text.view();
  // Moves `length` bytes from the working end of `rest` to `parts`, and drops `gap` more.
  const auto take = [&](size_t length, size_t gap) {
    const size_t begin = side == Side::kLeft ? 0 : rest.size() - length;
    parts.push_back(Value::String(budget, MarkedPart(text, rest.substr(begin, length))));
    rest = rest.substr(side == Side::kLeft ? length + gap : 0, rest.size() - length - gap);
  };

  if (separator_or_none.is(Type::kNone)) {
    while (!(rest = Strip(rest, side)).empty()) {
      const bool is_last = std::ssize(parts) == limit;
      take(RunLength(rest, side, [&](char32_t c) { return is_last || !IsSpace(c); }), 0);
    }
  } else {
    const auto oriented = [&](std::string_view bytes) {
      return side == Side::kLeft ? std::string(bytes) : Reversed(bytes);
    };
    const std::string whole = oriented(rest);
    const std::string separator = oriented(separator_or_none.view());
    if (separator.empty()) Fail("the separator is empty");
    while (std::ssize(parts) != limit) {
      const size_t done = whole.size() - rest.size();
      const size_t found = Find(whole, separator, done);
      if (found == kNowhere) break;
      take(found - done, separator.size());
    }
    take(rest.size(), 0);
  }
  if (side == Side::kRight) std::ranges::reverse(parts);
  return parts;
}

std::vector<Value> SplitLines(Budget& budget, const MarkedText& text, bool keep_ends) {
  std::vector<Value> lines;
  const std::string_view bytes = text.view();
  for (size_t begin = 0, next = 0; begin < bytes.size(); begin = next) {
    const size_t end =
        begin + RunLength(bytes.substr(begin), Side::kLeft, std::not_fn(IsLineBreak));
    next = bytes.substr(end).starts_with("\r\n") ? end + 1 : end;
    if (next < bytes.size()) NextCodePoint(bytes, next);
    lines.push_back(Value::String(budget, text.Slice(begin, (keep_ends ? next : end) - begin)));
  }
  return lines;
}

Value Replace(Budget& budget, const MarkedText& text, std::string_view old_text,
              const MarkedText& new_text, int64_t limit) {
  TextBuilder out(budget);
  size_t copied = 0;
  size_t from = 0;
  for (int64_t count = 0; count != limit; ++count) {
    const size_t found = Find(text.view(), old_text, from);
    if (found == kNowhere) break;
    out.Append(text, copied, found - copied);
    out.Append(new_text);
    from = copied = found + old_text.size();
    if (old_text.empty()) {  // It matches between all characters.
      if (from == text.size()) break;
      NextCodePoint(text.view(), from);
    }
  }
  out.Append(text, copied);
  return Value::String(out);
}

Value ChangeCase(Budget& budget, const MarkedText& text, Case target) {
  TextBuilder out(budget);
  char32_t previous = 0;
  for (size_t offset = 0; offset < text.size();) {
    const bool upper = target == Case::kUpper ||
                       (target != Case::kLower && (offset == 0 || StartsWord(target, previous)));
    const bool trusted = text.IsTrusted(offset);
    previous = NextCodePoint(text.view(), offset);
    const auto point = static_cast<utf8proc_int32_t>(previous);
    out.Append(ToUtf8(upper ? utf8proc_toupper(point) : utf8proc_tolower(point)), trusted);
  }
  return Value::String(out);
}

Value EscapeHtml(Budget& budget, const Value& string) {
  if (string.is(Type::kMarkup)) return string;
  constexpr std::string_view kSpecial = "&<>'\"";
  constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  TextBuilder out(budget);
  const MarkedText& text = string.text();
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t special = kSpecial.find(text.view()[i]);
    out.Append(special == kNowhere ? text.view().substr(i, 1) : kEntities[special],
               text.IsTrusted(i));
  }
  return Value::String(budget, out.Take(), Type::kMarkup);
}

}  // namespace weft::jinja
