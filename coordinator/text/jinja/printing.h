// Values as text, the way Python writes them.
#pragma once

#include <optional>
#include <string>

#include "coordinator/text/jinja/call.h"
#include "coordinator/text/jinja/value.h"

namespace weft::jinja {

// str(value). Refuses what Python prints as an address, such as a generator.
void Print(const Value& value, TextBuilder& out);
Value ToString(Budget& budget, const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

Value ToJson(Budget& budget, const Value& value, const JsonStyle& style);

// format % arguments, with %s, %r, %d and %%.
Value FormatPercent(Budget& budget, const MarkedText& format, const Value& arguments);

// str.format, with {}, {0} and {name}.
Value FormatBraces(Call& call);

}  // namespace weft::jinja
