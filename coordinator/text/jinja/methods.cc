// Python's methods. Those that change their object are absent, as in Jinja's immutable sandbox.
#include <algorithm>

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/call.h"
#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/printing.h"
#include "coordinator/text/jinja/strings.h"
#include "coordinator/text/utf8.h"

namespace weft::jinja {
namespace {

template <Side kSide>
Value StripMethod(Call& call) {
  return call.String(Strip(call.self.text(), kSide, call.Bind({{"chars", Value()}})[0]));
}

template <Side kSide>
Value SplitMethod(Call& call) {
  const auto [separator, limit] = call.Bind({{"sep", Value()}, {"maxsplit", Value::Integer(-1)}});
  return call.List(Split(call.budget, call.self.text(), separator, limit.integer(), kSide));
}

Value SplitLinesMethod(Call& call) {
  const auto [keep_ends] = call.Bind({{"keepends", Value()}});
  return call.List(SplitLines(call.budget, call.self.text(), keep_ends.truthy()));
}

bool HasAffix(Call& call, Side side, const Value& affix) {
  const std::string_view text = call.self.view();
  call.budget.StepOverBytes(affix.view().size());
  return side == Side::kLeft ? text.starts_with(affix.view()) : text.ends_with(affix.view());
}

template <Side kSide>
Value HasAffixMethod(Call& call) {
  const auto [affix] = call.Bind({{"affix"}});
  if (!affix.is(Type::kTuple)) return Value::Bool(HasAffix(call, kSide, affix));
  return Value::Bool(std::ranges::any_of(
      affix.items(), [&](const Value& choice) { return HasAffix(call, kSide, choice); }));
}

template <Side kSide>
Value RemoveAffix(Call& call) {
  const auto [affix] = call.Bind({{"affix"}});
  if (!HasAffix(call, kSide, affix)) return call.self;
  const size_t length = affix.view().size();
  const MarkedText& text = call.self.text();
  return call.String(text.Slice(kSide == Side::kLeft ? length : 0, text.size() - length));
}

template <Side kSide>
Value FindInString(Call& call) {
  const auto [part] = call.Bind({{"sub"}});
  const std::string_view text = call.self.view();
  const size_t found = kSide == Side::kLeft ? Find(text, part.view()) : FindLast(text, part.view());
  return Value::Integer(found > text.size() ? -1 : CountCharacters(text.substr(0, found)));
}

Value CountInString(Call& call) {
  const auto [part] = call.Bind({{"sub"}});
  if (part.view().empty()) return Value::Integer(Length(call.self) + 1);
  return Value::Integer(std::ssize(Split(call.budget, call.self.text(), part, -1, Side::kLeft)) -
                        1);
}

Value ReplaceMethod(Call& call) {
  const auto [old_text, new_text, count] =
      call.Bind({{"old"}, {"new"}, {"count", Value::Integer(-1)}});
  return Replace(call.budget, call.self.text(), old_text.view(), new_text.text(), count.integer());
}

template <Case kCase>
Value CaseMethod(Call& call) {
  call.BindNothing();
  return ChangeCase(call.budget, call.self.text(), kCase);
}

Value JoinMethod(Call& call) {
  const Value list = Iterate(call.budget, call.Bind({{"iterable"}})[0]);
  TextBuilder out(call.budget);
  for (const Value& item : list.items()) {
    if (&item != list.items().data()) out.Append(call.self.text());
    out.Append(item.text());
  }
  return Value::String(out);
}

Value Get(Call& call) {
  const auto [key, fallback] = call.Bind({{"key"}, {"default", Value()}});
  const Value* found = FindKey(call.budget, call.self.dict(), key);
  return found != nullptr ? *found : fallback;
}

Value ItemsMethod(Call& call) {
  call.BindNothing();
  return call.List(Pairs(call.budget, call.self.dict()), Type::kView);
}

template <size_t kHalf>
Value KeysOrValues(Call& call) {
  call.BindNothing();
  std::vector<Value> items;
  for (const auto& entry : call.self.dict().entries()) items.push_back(std::get<kHalf>(entry));
  return call.List(std::move(items), Type::kView);
}

Value IndexInList(Call& call) {
  const auto [wanted] = call.Bind({{"value"}});
  const std::vector<Value>& items = call.self.items();
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    if (Compare(call.budget, "==", items[i], wanted)) return Value::Integer(i);
  }
  Fail("'index' did not find the value in the list");
}

Value CountInList(Call& call) {
  const Value wanted = call.Bind({{"value"}})[0];
  return Value::Integer(std::ranges::count_if(call.self.items(), [&](const Value& item) {
    return Compare(call.budget, "==", item, wanted);
  }));
}

Value Cycle(Call& call) {
  if (call.positional.empty()) Fail("'cycle' needs something to cycle through");
  return call.positional[call.self.loop_index() % call.positional.size()];
}

constexpr NamedBuiltin kStringMethods[] = {
    {"capitalize", CaseMethod<Case::kCapitalized>},
    {"count", CountInString},
    {"endswith", HasAffixMethod<Side::kRight>},
    {"find", FindInString<Side::kLeft>},
    {"format", FormatBraces},
    {"join", JoinMethod},
    {"lower", CaseMethod<Case::kLower>},
    {"lstrip", StripMethod<Side::kLeft>},
    {"removeprefix", RemoveAffix<Side::kLeft>},
    {"removesuffix", RemoveAffix<Side::kRight>},
    {"replace", ReplaceMethod},
    {"rfind", FindInString<Side::kRight>},
    {"rsplit", SplitMethod<Side::kRight>},
    {"rstrip", StripMethod<Side::kRight>},
    {"split", SplitMethod<Side::kLeft>},
    {"splitlines", SplitLinesMethod},
    {"startswith", HasAffixMethod<Side::kLeft>},
    {"strip", StripMethod<Side::kBoth>},
    {"title", CaseMethod<Case::kTitleMethod>},
    {"upper", CaseMethod<Case::kUpper>},
};
constexpr NamedBuiltin kDictMethods[] = {
    {"get", Get}, {"items", ItemsMethod}, {"keys", KeysOrValues<0>}, {"values", KeysOrValues<1>}};
constexpr NamedBuiltin kListMethods[] = {{"count", CountInList}, {"index", IndexInList}};
constexpr NamedBuiltin kLoopMethods[] = {{"cycle", Cycle}};

}  // namespace

Builtin FindMethod(const Value& self, std::string_view name) {
  if (self.is_string()) return FindBuiltin(kStringMethods, name);
  if (self.is(Type::kDict)) return FindBuiltin(kDictMethods, name);
  if (self.is_list()) return FindBuiltin(kListMethods, name);
  return self.is(Type::kLoop) ? FindBuiltin(kLoopMethods, name) : nullptr;
}

}  // namespace weft::jinja
