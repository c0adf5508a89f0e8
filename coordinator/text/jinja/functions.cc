// The global functions: Jinja's, and the two that the `transformers` library adds.
#include <array>
#include <ctime>

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/call.h"
#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/printing.h"
#include "coordinator/text/utf8.h"

namespace weft::jinja {
namespace {

Value Range(Call& call) {
  constexpr size_t kMaxItems = 100'000;  // As in Jinja's sandbox.
  const auto [first, second, third] =
      call.Bind({{"start"}, {"stop", Value()}, {"step", Value::Integer(1)}});
  const bool has_start = !second.is(Type::kNone);
  const int64_t stop = (has_start ? second : first).integer();
  const int64_t step = third.integer();
  if (step == 0) Fail("a range's step is zero");
  std::vector<Value> items;
  for (int64_t i = has_start ? first.integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxItems) Fail("a range is longer than the limit of {}", kMaxItems);
    items.push_back(Value::Integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return call.List(std::move(items), Type::kView);
}

template <Type kType>
Value MakeDict(Call& call) {
  if (call.positional.size() > 1) Fail("'{}' takes at most 1 argument without a name", call.name);
  Dict dict;
  if (!call.positional.empty() && call.positional[0].is_list()) {
    for (const Value& pair : call.positional[0].items()) {
      if (pair.items().size() != 2) Fail("'{}' takes pairs", call.name);
      SetKey(call.budget, dict, pair.items()[0], pair.items()[1]);
    }
  } else if (!call.positional.empty()) {
    dict = call.positional[0].dict();
  }
  for (const auto& [name, value] : call.keywords) {
    dict.Set(call.String(MarkedText::Trusted(name)), value);
  }
  return Value::FromDict(call.budget, std::move(dict), kType);
}

Value RaiseException(Call& call) {
  Fail("{}", ToString(call.budget, call.Bind({{"message"}})[0]).view());
}

Value StrftimeNow(Call& call) {
  // The added character tells an empty result from one that does not fit.
  const std::string format = std::string(" ").append(call.Bind({{"format"}})[0].view());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 4096> text;
  const size_t length = std::strftime(text.data(), text.size(), format.c_str(), &local);
  if (length == 0) Fail("a date is longer than the limit of {} bytes", text.size());
  return call.String(MarkedText(ValidUtf8({text.data() + 1, length - 1})));
}

constexpr NamedBuiltin kFunctions[] = {
    {"dict", MakeDict<Type::kDict>},     {"namespace", MakeDict<Type::kNamespace>},
    {"raise_exception", RaiseException}, {"range", Range},
    {"strftime_now", StrftimeNow},
};

}  // namespace

Builtin FindFunction(std::string_view name) { return FindBuiltin(kFunctions, name); }

}  // namespace weft::jinja
