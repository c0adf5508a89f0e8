#include "coordinator/text/jinja/printing.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/strings.h"
#include "coordinator/text/utf8.h"

namespace weft::jinja {
namespace {

std::string FloatText(double value) {
  if (std::isnan(value)) return "nan";
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".ei") == kNowhere) text += ".0";
  return text;
}

// `escape` gives a character's escape sequence, or nothing for one that stands for itself.
void Quote(const MarkedText& text, char quote, const auto& escape, TextBuilder& out) {
  out.budget().Step(text.size() / 4);  // Going by characters is slower than copying.
  out.Append({&quote, 1});
  size_t copied = 0;
  for (size_t next = 0; next < text.size();) {
    const size_t begin = next;
    const char32_t c = NextCodePoint(text.view(), next);
    const bool is_syntax = c == '\\' || c == static_cast<char32_t>(quote);
    const std::string escaped = is_syntax   ? std::string{'\\', static_cast<char>(c)}
                                : c == '\n' ? "\\n"
                                : c == '\r' ? "\\r"
                                : c == '\t' ? "\\t"
                                            : escape(static_cast<uint32_t>(c));
    if (escaped.empty()) continue;
    out.Append(text, copied, begin - copied);
    out.Append(escaped);
    copied = next;
  }
  out.Append(text, copied);
  out.Append({&quote, 1});
}

std::string PythonEscape(uint32_t c) {
  if (IsPrintable(c)) return "";
  if (c < 0x100) return fmt::format("\\x{:02x}", c);
  return c < 0x10000 ? fmt::format("\\u{:04x}", c) : fmt::format("\\U{:08x}", c);
}

std::string JsonEscape(uint32_t c, bool ensure_ascii) {
  if (c == '\b') return "\\b";
  if (c == '\f') return "\\f";
  if (c >= ' ' && (c <= '~' || !ensure_ascii)) return "";
  if (c < 0x10000) return fmt::format("\\u{:04x}", c);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
}

void PrintRepr(const Value& value, TextBuilder& out) {
  if (value.is(Type::kUndefined)) return out.Append("Undefined");
  if (!value.is_string()) return Print(value, out);
  const bool use_double = value.view().find('\'') != kNowhere && value.view().find('"') == kNowhere;
  Quote(value.text(), use_double ? '"' : '\'', PythonEscape, out);
}

void PrintList(const Value& list, TextBuilder& out) {
  const bool is_tuple = list.is(Type::kTuple);
  out.Append(is_tuple ? "(" : "[");
  std::string_view separator;
  for (const Value& item : list.items()) {
    out.Append(std::exchange(separator, ", "));
    PrintRepr(item, out);
  }
  out.Append(!is_tuple ? "]" : list.items().size() == 1 ? ",)" : ")");
}

void PrintDict(const Dict& dict, TextBuilder& out) {
  out.Append("{");
  std::string_view separator;
  for (const auto& [key, value] : dict.entries()) {
    out.Append(std::exchange(separator, ", "));
    PrintRepr(key, out);
    out.Append(": ");
    PrintRepr(value, out);
  }
  out.Append("}");
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, TextBuilder& out) : style_(style), out_(out) {}

  void Write(const Value& value) {
    if (value.is_string()) {
      const auto escape = [&](uint32_t c) { return JsonEscape(c, style_.ensure_ascii); };
      Quote(value.text(), '"', escape, out_);
    } else if (value.is(Type::kList) || value.is(Type::kTuple)) {
      WriteMembers("[]", value.items(), [&](const Value& item) { Write(item); });
    } else if (value.is(Type::kDict)) {
      WriteObject(value.dict());
    } else {
      out_.Append(ScalarText(value));
    }
  }

 private:
  static std::string ScalarText(const Value& value) {
    if (value.is(Type::kNone)) return "null";
    if (value.is(Type::kBool)) return value.truthy() ? "true" : "false";
    if (value.is(Type::kInteger)) return std::to_string(value.integer());
    if (value.is(Type::kLongInteger)) return std::string(value.view());
    if (!value.is(Type::kFloat)) value.FailType("a value that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
    return FloatText(value.number());
  }

  void WriteObject(const Dict& dict) {
    std::vector<Value> keys;
    for (const auto& entry : dict.entries()) keys.push_back(entry.first);
    if (style_.sort_keys) keys = SortedBy(out_.budget(), keys, keys, /*reverse=*/false);
    WriteMembers("{}", keys, [&](const Value& key) {
      Write(key.is_string() ? key : Value::String(out_.budget(), MarkedText(ScalarText(key))));
      out_.Append(style_.key_separator);
      Write(*dict.Find(key));
    });
  }

  void WriteMembers(std::string_view brackets, const std::vector<Value>& members,
                    const std::function<void(const Value&)>& write) {
    if (members.empty()) return out_.Append(brackets);
    out_.Append(brackets.substr(0, 1));
    ++level_;
    std::string_view separator;
    for (const Value& member : members) {
      out_.Append(std::exchange(separator, style_.item_separator));
      BreakLine();
      write(member);
    }
    --level_;
    BreakLine();
    out_.Append(brackets.substr(1));
  }

  void BreakLine() {
    if (!style_.indent) return;
    out_.Append("\n");
    for (int i = 0; i < level_; ++i) out_.Append(*style_.indent);
  }

  const JsonStyle& style_;
  TextBuilder& out_;
  int level_ = 0;
};

const Value& FieldValue(const Call& call, std::string_view field, size_t& next_automatic) {
  call.budget.Step(call.keywords.size());
  for (const auto& [keyword, value] : call.keywords) {
    if (keyword == field) return value;
  }
  size_t index = field.empty() ? next_automatic++ : kNowhere;
  const char* end = field.data() + field.size();
  if (std::from_chars(field.data(), end, index).ptr != end) {
    Refuse("the format field '{{{}}}'", field);
  }
  if (index >= call.positional.size()) Fail("the format has more fields than arguments");
  return call.positional[index];
}

}  // namespace

void Print(const Value& value, TextBuilder& out) {
  switch (value.type()) {
    case Type::kUndefined:
      return;
    case Type::kNone:
      return out.Append("None");
    case Type::kBool:
      return out.Append(value.truthy() ? "True" : "False");
    case Type::kInteger:
      return out.Append(std::to_string(value.integer()));
    case Type::kFloat:
      return out.Append(FloatText(value.number()));
    case Type::kLongInteger:
    case Type::kString:
    case Type::kMarkup:
      return out.Append(value.text());
    case Type::kList:
    case Type::kTuple:
      return PrintList(value, out);
    case Type::kDict:
      return PrintDict(value.dict(), out);
    default:
      Refuse("printing a {}", value.type_name());
  }
}

Value ToString(Budget& budget, const Value& value) {
  if (value.is_string()) return value;
  TextBuilder out(budget);
  Print(value, out);
  return Value::String(out);
}

Value ToJson(Budget& budget, const Value& value, const JsonStyle& style) {
  TextBuilder out(budget);
  JsonWriter(style, out).Write(value);
  return Value::String(out);
}

Value FormatPercent(Budget& budget, const MarkedText& format, const Value& arguments) {
  const std::vector<Value> values =
      arguments.is(Type::kTuple) ? arguments.items() : std::vector{arguments};
  TextBuilder out(budget);
  size_t used = 0;
  size_t copied = 0;
  for (size_t at = 0; (at = format.view().find('%', copied)) != kNowhere;) {
    out.Append(format, copied, at - copied);
    copied = at + 1;
    const char32_t kind = copied < format.size() ? NextCodePoint(format.view(), copied) : 0;
    if (kind == '%') {
      out.Append(format, at, 1);
      continue;
    }
    if (used == values.size()) Fail("the format has more fields than arguments");
    const Value& value = values[used++];
    if (kind == 's') {
      Print(value, out);
    } else if (kind == 'r') {
      PrintRepr(value, out);
    } else if (kind == 'd') {
      out.Append(std::to_string(value.integer()));
    } else {
      Refuse("the format field '{}'", format.view().substr(at, copied - at));
    }
  }
  if (used != values.size()) Fail("the format has fewer fields than arguments");
  out.Append(format, copied);
  return Value::String(out);
}

Value FormatBraces(Call& call) {
  const MarkedText& format = call.self.text();
  const std::string_view bytes = format.view();
  TextBuilder out(call.budget);
  size_t next_automatic = 0;
  size_t copied = 0;
  for (size_t at = 0; (at = bytes.find_first_of("{}", copied)) != kNowhere;) {
    out.Append(format, copied, at - copied);
    if (at + 1 < bytes.size() && bytes[at + 1] == bytes[at]) {
      out.Append(format, at, 1);
      copied = at + 2;
      continue;
    }
    const size_t close = bytes.find('}', at);
    if (close == at || close == kNowhere) Fail("the format has a single '{}'", bytes[at]);
    Print(FieldValue(call, bytes.substr(at + 1, close - at - 1), next_automatic), out);
    copied = close + 1;
  }
  out.Append(format, copied);
  return Value::String(out);
}

}  // namespace weft::jinja
