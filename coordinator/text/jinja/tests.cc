// What can follow `is`.
#include "coordinator/text/jinja/call.h"
#include "coordinator/text/jinja/operators.h"

namespace weft::jinja {
namespace {

template <Type... kTypes>
Value HasType(Call& call) {
  call.BindNothing();
  return Value::Bool((call.self.is(kTypes) || ...));
}

Value IsDefined(Call& call) { return Value::Bool(!HasType<Type::kUndefined>(call).truthy()); }

// In Python this means having a length and items, as dictionaries and Jinja's undefined do.
Value IsSequence(Call& call) {
  using enum Type;
  return HasType<kUndefined, kString, kMarkup, kList, kTuple, kView, kDict>(call);
}

Value IsIterable(Call& call) {
  return Value::Bool(IsSequence(call).truthy() || call.self.is_list() || call.self.is(Type::kLoop));
}

template <bool kValue>
Value IsBool(Call& call) {
  call.BindNothing();
  return Value::Bool(call.self.SameAs(Value::Bool(kValue)));
}

Value IsSameAs(Call& call) { return Value::Bool(call.self.SameAs(call.Bind({{"other"}})[0])); }

Value Leaves(Call& call, const Value& divisor, int remainder) {
  return Value::Bool(Calculate(call.budget, "%", call.self, divisor).number() == remainder);
}

template <int kRemainder>
Value HasParity(Call& call) {
  call.BindNothing();
  return Leaves(call, Value::Integer(2), kRemainder);
}

Value IsDivisibleBy(Call& call) { return Leaves(call, call.Bind({{"num"}})[0], 0); }

template <char... kSymbol>
Value Compares(Call& call) {
  constexpr char kText[] = {kSymbol..., '\0'};
  return Value::Bool(Compare(call.budget, kText, call.self, call.Bind({{"other"}})[0]));
}

constexpr NamedBuiltin kTests[] = {
    {"defined", IsDefined},
    {"undefined", HasType<Type::kUndefined>},
    {"none", HasType<Type::kNone>},
    {"boolean", HasType<Type::kBool>},
    {"true", IsBool<true>},
    {"false", IsBool<false>},
    {"integer", HasType<Type::kInteger, Type::kLongInteger>},
    {"float", HasType<Type::kFloat>},
    {"number", HasType<Type::kBool, Type::kInteger, Type::kLongInteger, Type::kFloat>},
    {"string", HasType<Type::kString, Type::kMarkup>},
    {"mapping", HasType<Type::kDict>},
    {"sequence", IsSequence},
    {"iterable", IsIterable},
    {"callable", HasType<Type::kFunction, Type::kLoop, Type::kUndefined>},
    {"sameas", IsSameAs},
    {"even", HasParity<0>},
    {"odd", HasParity<1>},
    {"divisibleby", IsDivisibleBy},
    {"in", Compares<'i', 'n'>},
    {"==", Compares<'=', '='>},
    {"eq", Compares<'=', '='>},
    {"equalto", Compares<'=', '='>},
    {"!=", Compares<'!', '='>},
    {"ne", Compares<'!', '='>},
    {"<", Compares<'<'>},
    {"lt", Compares<'<'>},
    {"lessthan", Compares<'<'>},
    {"<=", Compares<'<', '='>},
    {"le", Compares<'<', '='>},
    {">", Compares<'>'>},
    {"gt", Compares<'>'>},
    {"greaterthan", Compares<'>'>},
    {">=", Compares<'>', '='>},
    {"ge", Compares<'>', '='>},
};

}  // namespace

Builtin FindTest(std::string_view name) { return FindBuiltin(kTests, name); }

}  // namespace weft::jinja
