// The filters of strings and single values. Those of sequences have their own file.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "coordinator/text/jinja/call.h"
#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/printing.h"
#include "coordinator/text/jinja/strings.h"

namespace weft::jinja {
namespace {

Value SelfAsString(Call& call) { return ToString(call.budget, call.self); }

Value StringFilter(Call& call) {
  call.BindNothing();
  return SelfAsString(call);
}

Value Safe(Call& call) {
  return Value::String(call.budget, StringFilter(call).text(), Type::kMarkup);
}

Value Escape(Call& call) { return EscapeHtml(call.budget, StringFilter(call)); }

template <Case kCase>
Value CaseFilter(Call& call) {
  return ChangeCase(call.budget, StringFilter(call).text(), kCase);
}

Value Trim(Call& call) {
  const auto [characters] = call.Bind({{"chars", Value()}});
  const Value string = SelfAsString(call);
  return Value::String(call.budget, Strip(string.text(), Side::kBoth, characters), string.type());
}

Value ReplaceFilter(Call& call) {
  const auto [old_text, new_text, count] = call.Bind({{"old"}, {"new"}, {"count", Value()}});
  return Replace(call.budget, SelfAsString(call).text(), ToString(call.budget, old_text).view(),
                 ToString(call.budget, new_text).text(),
                 count.is(Type::kNone) ? -1 : count.integer());
}

// A string as it is, or a number of spaces.
Value Indentation(Call& call, const Value& width) {
  return width.is_string() ? width
                           : Calculate(call.budget, "*", call.String(MarkedText(" ")), width);
}

Value Indent(Call& call) {
  const auto [width, first, blank] =
      call.Bind({{"width", Value::Integer(4)}, {"first", Value()}, {"blank", Value()}});
  const Value indentation = Indentation(call, width);
  MarkedText text = call.self.text();
  text.Append("\n");
  TextBuilder out(call.budget);
  bool is_first = true;
  for (const Value& line : SplitLines(call.budget, text, /*keep_ends=*/false)) {
    if (!is_first) out.Append("\n");
    if (is_first ? first.truthy() : blank.truthy() || line.truthy()) out.Append(indentation.text());
    out.Append(line.text());
    is_first = false;
  }
  return Value::String(out);
}

Value Format(Call& call) {
  if (!call.keywords.empty()) Refuse("'format' with named arguments");
  return FormatPercent(call.budget, SelfAsString(call).text(),
                       call.List(call.positional, Type::kTuple));
}

// The `transformers` library's filter, which unlike Jinja's does not escape HTML or sort keys.
Value ToJsonFilter(Call& call) {
  const auto [ensure_ascii, indent, separators, sort_keys] = call.Bind({{"ensure_ascii", Value()},
                                                                        {"indent", Value()},
                                                                        {"separators", Value()},
                                                                        {"sort_keys", Value()}});
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (!indent.is(Type::kNone)) {
    style.indent = Indentation(call, indent).view();
    style.item_separator = ",";
  }
  if (!separators.is(Type::kNone)) {
    if (separators.items().size() != 2) Fail("'separators' must be two strings");
    style.item_separator = separators.items()[0].view();
    style.key_separator = separators.items()[1].view();
    call.budget.StepOverBytes(style.item_separator.size() + style.key_separator.size());
  }
  return ToJson(call.budget, call.self, style);
}

Value Default(Call& call) {
  const auto [fallback, boolean] =
      call.Bind({{"default_value", call.String({})}, {"boolean", Value()}});
  const bool missing = boolean.truthy() ? !call.self.truthy() : call.self.is(Type::kUndefined);
  return missing ? fallback : call.self;
}

template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  text = Strip(text, Side::kBoth);
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::optional<double> AsFloat(const Value& value) {
  value.RequireDefined();
  if (value.is_number()) return value.number();
  if (value.is_string() || value.is(Type::kLongInteger)) return ParseNumber<double>(value.view());
  return std::nullopt;
}

Value FloatFilter(Call& call) {
  const auto [fallback] = call.Bind({{"default", Value::Float(0)}});
  const std::optional<double> number = AsFloat(call.self);
  return number ? Value::Float(*number) : fallback;
}

Value IntFilter(Call& call) {
  const auto [fallback] = call.Bind({{"default", Value::Integer(0)}});
  if (call.self.is_integer()) return Value::Integer(call.self.integer());
  if (call.self.is_string()) {
    if (const auto exact = ParseNumber<int64_t>(call.self.view())) return Value::Integer(*exact);
  }
  const std::optional<double> number = AsFloat(call.self);
  if (!number || !std::isfinite(*number)) return fallback;
  if (std::abs(*number) >= 0x1p63) Refuse("an integer beyond 64 bits");
  return Value::Integer(static_cast<int64_t>(*number));
}

Value Abs(Call& call) {
  call.BindNothing();
  const int sign = std::signbit(call.self.number()) ? -1 : 1;
  return Calculate(call.budget, "*", call.self, Value::Integer(sign));
}

Value Round(Call& call) {
  const auto [precision, method] =
      call.Bind({{"precision", Value::Integer(0)}, {"method", call.String(MarkedText("common"))}});
  const int64_t digits = precision.integer();
  if (digits < 0 || digits > 20) Refuse("rounding to {} digits", digits);
  const double number = call.self.number();
  const double scale = std::pow(10.0, digits);
  if (method.view() == "ceil") return Value::Float(std::ceil(number * scale) / scale);
  if (method.view() == "floor") return Value::Float(std::floor(number * scale) / scale);
  if (method.view() != "common") Fail("'round' has no method '{}'", method.view());
  if (call.self.is_integer()) return Value::Integer(call.self.integer());
  // Through decimal text, as Python does: scaling would round twice.
  return Value::Float(ParseNumber<double>(fmt::format("{:.{}f}", number, digits)).value_or(number));
}

constexpr NamedBuiltin kFilters[] = {
    {"abs", Abs},
    {"capitalize", CaseFilter<Case::kCapitalized>},
    {"d", Default},
    {"default", Default},
    {"e", Escape},
    {"escape", Escape},
    {"float", FloatFilter},
    {"format", Format},
    {"indent", Indent},
    {"int", IntFilter},
    {"lower", CaseFilter<Case::kLower>},
    {"replace", ReplaceFilter},
    {"round", Round},
    {"safe", Safe},
    {"string", StringFilter},
    {"title", CaseFilter<Case::kTitleFilter>},
    {"tojson", ToJsonFilter},
    {"trim", Trim},
    {"upper", CaseFilter<Case::kUpper>},
};

}  // namespace

Builtin FindFilter(std::string_view name) {
  const Builtin filter = FindBuiltin(kFilters, name);
  return filter != nullptr ? filter : FindSequenceFilter(name);
}

}  // namespace weft::jinja
