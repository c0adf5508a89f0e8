#include "coordinator/text/jinja/call.h"

#include <algorithm>

#include "coordinator/text/jinja/error.h"

namespace weft::jinja {

void Call::BindInto(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    Fail("'{}' takes at most {} arguments, not {}", name, parameters.size(), positional.size());
  }
  budget.Step(parameters.size() * (1 + keywords.size()));
  std::ranges::copy(positional, values.begin());
  std::vector<bool> given(parameters.size());
  std::fill_n(given.begin(), positional.size(), true);
  for (const auto& [keyword, value] : keywords) {
    const size_t i = std::ranges::find(parameters, keyword, &Parameter::name) - parameters.begin();
    if (i == parameters.size()) Fail("'{}' takes no argument '{}'", name, keyword);
    if (given[i]) Fail("'{}' got the argument '{}' twice", name, keyword);
    given[i] = true;
    values[i] = value;
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (given[i]) continue;
    if (!parameters[i].fallback) Fail("'{}' needs the argument '{}'", name, parameters[i].name);
    values[i] = *parameters[i].fallback;
  }
}

void Call::StepOverStrings() const {
  const auto step = [&](const Value& value) {
    budget.StepOverBytes(value.is_string() ? value.view().size() : 0);
  };
  step(self);
  for (const Value& value : positional) step(value);
  for (const auto& keyword : keywords) step(keyword.second);
}

Builtin FindBuiltin(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : found->function;
}

Value ApplyFilter(Call& call) {
  const Builtin filter = FindFilter(call.name);
  if (filter == nullptr) Refuse("the filter '{}'", call.name);
  call.StepOverStrings();
  return filter(call);
}

bool ApplyTest(Call& call) {
  const Builtin test = FindTest(call.name);
  if (test == nullptr) Refuse("the test '{}'", call.name);
  call.budget.Step();
  return test(call).truthy();
}

}  // namespace weft::jinja
