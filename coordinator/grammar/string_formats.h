#pragma once

#include <optional>
#include <string_view>

#include "coordinator/grammar/grammar.h"

namespace weft::grammar {

inline constexpr std::string_view kFormatNames = "date, time, date-time and uuid";

// The text of a string in one of JSON Schema's formats, unless Weft lacks that one.
std::optional<Rule> StringFormat(Grammar& grammar, std::string_view name);

}  // namespace weft::grammar
