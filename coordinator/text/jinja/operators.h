// Python's arithmetic and comparisons.
#pragma once

#include <string_view>
#include <vector>

#include "coordinator/text/jinja/value.h"

namespace weft::jinja {

// `symbol` is one of + - * / // % ** ~. An integer result must fit in 64 bits.
Value Calculate(Budget& budget, std::string_view symbol, const Value& left, const Value& right);

// `symbol` is one of == != < <= > >=, "in" and "not in".
bool Compare(Budget& budget, std::string_view symbol, const Value& left, const Value& right);

// `items` in the order of their `keys`. Stable.
std::vector<Value> SortedBy(Budget& budget, const std::vector<Value>& items,
                            const std::vector<Value>& keys, bool reverse);

}  // namespace weft::jinja
