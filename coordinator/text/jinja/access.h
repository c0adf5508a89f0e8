// Reaching into values: attributes, items, slices and iteration. What is absent is undefined, and
// reaching into what is undefined is an error.
#pragma once

#include <cstdint>
#include <string_view>

#include "coordinator/text/jinja/value.h"

namespace weft::jinja {

// value.name, where a method comes before a key, and value[key], where it comes after.
Value GetAttribute(Budget& budget, const Value& value, std::string_view name);
Value GetItem(Budget& budget, const Value& value, const Value& key);

// value[start:stop:step], with none for a bound that is left out.
Value GetSlice(Budget& budget, const Value& value, const Value& start, const Value& stop,
               const Value& step);

// Dict::Find and Dict::Set, with the steps that a long key takes.
const Value* FindKey(Budget& budget, const Dict& dict, const Value& key);
void SetKey(Budget& budget, Dict& dict, const Value& key, const Value& value);

// A list of what a loop over `value` visits: items, keys or characters.
Value Iterate(Budget& budget, const Value& value);

// A (key, value) tuple for each entry.
std::vector<Value> Pairs(Budget& budget, const Dict& dict);

int64_t Length(const Value& value);

}  // namespace weft::jinja
