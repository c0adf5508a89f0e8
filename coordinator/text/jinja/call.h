// Calls, and the tables of what a template can call.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/text/jinja/value.h"

namespace weft::jinja {

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;  // Without one, the argument is required.
};

// The arguments of a filter, test, method, function or macro.
struct Call {
  Budget& budget;
  std::string_view name;
  Value self;  // What is filtered or tested, or whose method this is.
  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> keywords;

  // Matches arguments to parameters as Python does:
  //   const auto [separator, limit] = call.Bind({{"sep"}, {"maxsplit", Value::Integer(-1)}});
  template <size_t kCount>
  std::array<Value, kCount> Bind(const Parameter (&parameters)[kCount]) const {
    std::array<Value, kCount> values;
    BindInto(parameters, values);
    return values;
  }
  void BindInto(std::span<const Parameter> parameters, std::span<Value> values) const;
  void BindNothing() const { BindInto({}, {}); }

  // Pays for reading the strings among the arguments, which a builtin then need not do.
  void StepOverStrings() const;

  Value String(MarkedText text) const { return Value::String(budget, std::move(text)); }
  Value List(std::vector<Value> items, Type type = Type::kList) const {
    return Value::List(budget, std::move(items), type);
  }
};

using Builtin = Value (*)(Call&);

struct NamedBuiltin {
  std::string_view name;
  Builtin function;
};

// Each gives null for a name that it does not know.
Builtin FindBuiltin(std::span<const NamedBuiltin> table, std::string_view name);
Builtin FindFilter(std::string_view name);
Builtin FindSequenceFilter(std::string_view name);  // FindFilter includes these.
Builtin FindTest(std::string_view name);
Builtin FindMethod(const Value& self, std::string_view name);
Builtin FindFunction(std::string_view name);

// These apply the filter or test that `call` names, and refuse an unknown one.
Value ApplyFilter(Call& call);
bool ApplyTest(Call& call);

}  // namespace weft::jinja
