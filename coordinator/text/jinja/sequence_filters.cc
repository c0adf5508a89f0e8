// The filters of lists, dictionaries and whatever else can be looped over.
#include <algorithm>
#include <charconv>

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/call.h"
#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/printing.h"
#include "coordinator/text/jinja/strings.h"

namespace weft::jinja {
namespace {

std::vector<Value> ItemsOf(Call& call) {
  const Value list = Iterate(call.budget, call.self);
  call.budget.Step(list.items().size());
  return list.items();
}

// Follows an `attribute` argument: none for the item itself, an index, or a path like "a.0.b".
Value Follow(Call& call, Value item, const Value& path, const Value& fallback = {}) {
  if (path.is(Type::kNone)) return item;
  const std::vector<Value> parts =
      path.is_string()
          ? Split(call.budget, path.text(), call.String(MarkedText(".")), -1, Side::kLeft)
          : std::vector{path};
  for (Value part : parts) {
    if (part.is_string() && part.truthy()) {
      const std::string_view name = part.view();
      int64_t index = 0;
      if (std::from_chars(name.begin(), name.end(), index).ptr == name.end()) {
        part = Value::Integer(index);
      }
    }
    item = GetItem(call.budget, item, part);
    if (item.is(Type::kUndefined) && !fallback.is(Type::kNone)) item = fallback;
  }
  return item;
}

// What `items` are compared by.
std::vector<Value> KeysOf(Call& call, std::vector<Value> items, const Value& path,
                          const Value& case_sensitive) {
  for (Value& item : items) {
    item = Follow(call, item, path);
    if (item.is_string() && !case_sensitive.truthy()) {
      item = ChangeCase(call.budget, item.text(), Case::kLower);
    }
  }
  return items;
}

// A call of the filter or test that the positional argument at `index` names, with those after it.
Call Delegate(const Call& call, size_t index, const Value& item) {
  const auto name = call.positional.begin() + static_cast<ptrdiff_t>(index);
  return {call.budget, name->view(), item, {name + 1, call.positional.end()}, call.keywords};
}

Value LengthFilter(Call& call) {
  call.BindNothing();
  return Value::Integer(Length(call.self));
}

Value ListFilter(Call& call) {
  call.BindNothing();
  return call.List(ItemsOf(call));
}

template <int kIndex>
Value ItemAt(Call& call) {
  call.BindNothing();
  return GetItem(call.budget, Iterate(call.budget, call.self), Value::Integer(kIndex));
}

Value Items(Call& call) {
  call.BindNothing();
  if (call.self.is(Type::kUndefined)) return call.List({}, Type::kGenerator);
  return call.List(Pairs(call.budget, call.self.dict()), Type::kGenerator);
}

Value Reverse(Call& call) {
  call.BindNothing();
  if (call.self.is_string()) return GetSlice(call.budget, call.self, {}, {}, Value::Integer(-1));
  const std::vector<Value> items = ItemsOf(call);
  return call.List({items.rbegin(), items.rend()},
                   call.self.is(Type::kGenerator) ? Type::kList : Type::kGenerator);
}

Value Join(Call& call) {
  const auto [separator, path] = call.Bind({{"d", call.String({})}, {"attribute", Value()}});
  TextBuilder out(call.budget);
  bool is_first = true;
  for (const Value& item : ItemsOf(call)) {
    if (!std::exchange(is_first, false)) Print(separator, out);
    Print(Follow(call, item, path), out);
  }
  return Value::String(out);
}

Value Map(Call& call) {
  std::vector<Value> items = call.self.truthy() ? ItemsOf(call) : std::vector<Value>();
  if (call.positional.empty()) {
    const auto [path, fallback] = call.Bind({{"attribute"}, {"default", Value()}});
    for (Value& item : items) item = Follow(call, item, path, fallback);
  } else {
    // Each level of map('map', 'map', ...) recurses.
    CheckDepth(static_cast<int>(call.positional.size()), call.budget.limits().value_depth, "maps");
    for (Value& item : items) {
      Call filter = Delegate(call, 0, item);
      item = ApplyFilter(filter);
    }
  }
  return call.List(std::move(items), Type::kGenerator);
}

template <bool kKeepsPassing, bool kByAttribute>
Value Select(Call& call) {
  if (kByAttribute && call.positional.empty()) Fail("'{}' needs an attribute", call.name);
  constexpr size_t kTestIndex = kByAttribute ? 1 : 0;
  std::vector<Value> kept;
  for (const Value& item : call.self.truthy() ? ItemsOf(call) : std::vector<Value>()) {
    const Value subject = kByAttribute ? Follow(call, item, call.positional[0]) : item;
    bool passes = subject.truthy();
    if (call.positional.size() > kTestIndex) {
      Call test = Delegate(call, kTestIndex, subject);
      passes = ApplyTest(test);
    }
    if (passes == kKeepsPassing) kept.push_back(item);
  }
  return call.List(std::move(kept), Type::kGenerator);
}

Value Sort(Call& call) {
  const auto [reverse, case_sensitive, path] =
      call.Bind({{"reverse", Value()}, {"case_sensitive", Value()}, {"attribute", Value()}});
  if (path.is_string() && path.view().find(',') != std::string_view::npos) {
    Refuse("sorting by several attributes");
  }
  const std::vector<Value> items = ItemsOf(call);
  const std::vector<Value> keys = KeysOf(call, items, path, case_sensitive);
  return call.List(SortedBy(call.budget, items, keys, reverse.truthy()));
}

Value DictSort(Call& call) {
  const auto [case_sensitive, by, reverse] = call.Bind(
      {{"case_sensitive", Value()}, {"by", call.String(MarkedText("key"))}, {"reverse", Value()}});
  if (by.view() != "key" && by.view() != "value") Fail("cannot sort by '{}'", by.view());
  const std::vector<Value> pairs = Pairs(call.budget, call.self.dict());
  const Value index = Value::Integer(by.view() == "key" ? 0 : 1);
  const std::vector<Value> keys = KeysOf(call, pairs, index, case_sensitive);
  return call.List(SortedBy(call.budget, pairs, keys, reverse.truthy()));
}

template <bool kLargest>
Value Extreme(Call& call) {
  const auto [case_sensitive, path] =
      call.Bind({{"case_sensitive", Value()}, {"attribute", Value()}});
  const std::vector<Value> items = ItemsOf(call);
  if (items.empty()) return Value::Undefined(call.budget, call.name);
  return SortedBy(call.budget, items, KeysOf(call, items, path, case_sensitive), kLargest).front();
}

Value Unique(Call& call) {
  const auto [case_sensitive, path] =
      call.Bind({{"case_sensitive", Value()}, {"attribute", Value()}});
  const std::vector<Value> items = ItemsOf(call);
  const std::vector<Value> keys = KeysOf(call, items, path, case_sensitive);
  Dict seen;
  std::vector<Value> kept;
  for (size_t i = 0; i < items.size(); ++i) {
    if (FindKey(call.budget, seen, keys[i]) != nullptr) continue;
    seen.Set(keys[i], Value());
    kept.push_back(items[i]);
  }
  return call.List(std::move(kept), Type::kGenerator);
}

Value Sum(Call& call) {
  auto [path, total] = call.Bind({{"attribute", Value()}, {"start", Value::Integer(0)}});
  for (const Value& item : ItemsOf(call)) {
    total = Calculate(call.budget, "+", total, Follow(call, item, path));
  }
  return total;
}

constexpr NamedBuiltin kSequenceFilters[] = {
    {"count", LengthFilter},
    {"dictsort", DictSort},
    {"first", ItemAt<0>},
    {"items", Items},
    {"join", Join},
    {"last", ItemAt<-1>},
    {"length", LengthFilter},
    {"list", ListFilter},
    {"map", Map},
    {"max", Extreme<true>},
    {"min", Extreme<false>},
    {"reject", Select<false, false>},
    {"rejectattr", Select<false, true>},
    {"reverse", Reverse},
    {"select", Select<true, false>},
    {"selectattr", Select<true, true>},
    {"sort", Sort},
    {"sum", Sum},
    {"unique", Unique},
};

}  // namespace

Builtin FindSequenceFilter(std::string_view name) { return FindBuiltin(kSequenceFilters, name); }

}  // namespace weft::jinja
