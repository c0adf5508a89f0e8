#include "coordinator/text/jinja/access.h"

#include <algorithm>
#include <optional>

#include "coordinator/text/jinja/call.h"
#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/strings.h"
#include "coordinator/text/utf8.h"

namespace weft::jinja {
namespace {

std::optional<Value> LoopAttribute(const Value& loop, std::string_view name) {
  const int64_t index = loop.loop_index();
  const int64_t length = std::ssize(loop.items());
  if (name == "index0") return Value::Integer(index);
  if (name == "index") return Value::Integer(index + 1);
  if (name == "revindex0") return Value::Integer(length - index - 1);
  if (name == "revindex") return Value::Integer(length - index);
  if (name == "first") return Value::Bool(index == 0);
  if (name == "last") return Value::Bool(index + 1 == length);
  if (name == "length") return Value::Integer(length);
  if (name == "depth0") return Value::Integer(0);
  if (name == "depth") return Value::Integer(1);
  if (name == "previtem" && index > 0) return loop.items()[index - 1];
  if (name == "nextitem" && index + 1 < length) return loop.items()[index + 1];
  return std::nullopt;
}

// The indexes that a slice selects.
struct Stride {
  int64_t first;
  int64_t step;
  int64_t count;
};

Stride Resolve(int64_t length, const Value& start, const Value& stop, const Value& step_or_none) {
  const int64_t step = step_or_none.is(Type::kNone)
                           ? 1
                           : std::clamp(step_or_none.integer(), -length - 1, length + 1);
  if (step == 0) Fail("a slice's step is zero");
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + length;
  const auto bound = [&](const Value& value, int64_t fallback) {
    if (value.is(Type::kNone)) return fallback;
    return std::clamp(value.integer() + (value.integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t first = bound(start, step > 0 ? lowest : highest);
  const int64_t distance = bound(stop, step > 0 ? highest : lowest) - first;
  return {first, step, std::max<int64_t>(0, (distance + step - (step > 0 ? 1 : -1)) / step)};
}

// The offset that lies `count` characters after `offset`, or before it if `count` is negative.
size_t Seek(std::string_view text, size_t offset, int64_t count) {
  const int direction = count < 0 ? -1 : 1;
  for (; count != 0; count -= direction) {
    do {
      offset += direction;
    } while (offset < text.size() && IsContinuationByte(text[offset]));
  }
  return offset;
}

Value SliceText(Budget& budget, const MarkedText& text, Stride stride) {
  TextBuilder out(budget);
  const int64_t run = stride.step == 1 ? stride.count : 1;
  size_t offset = 0;
  for (int64_t done = 0; done < stride.count; done += run) {
    offset = Seek(text.view(), offset, done == 0 ? stride.first : stride.step);
    out.Append(text, offset, Seek(text.view(), offset, run) - offset);
  }
  return Value::String(out);
}

// The length of a string or list that is about to be indexed.
int64_t IndexedLength(Budget& budget, const Value& value) {
  if (value.is_string()) budget.StepOverBytes(value.view().size());
  return Length(value);
}

}  // namespace

Value GetAttribute(Budget& budget, const Value& value, std::string_view name) {
  value.RequireDefined();
  if (const Builtin method = FindMethod(value, name)) {
    return Value::FromFunction(budget, method, value);
  }
  if (value.is(Type::kDict) || value.is(Type::kNamespace)) {
    budget.StepOverBytes(name.size());
    if (const Value* found = value.dict().Find(name)) return *found;
  } else if (value.is(Type::kLoop)) {
    if (std::optional<Value> found = LoopAttribute(value, name)) return *std::move(found);
  }
  return Value::Undefined(budget, name);
}

Value GetItem(Budget& budget, const Value& value, const Value& key) {
  value.RequireDefined();
  if (value.is(Type::kDict)) {
    if (const Value* found = FindKey(budget, value.dict(), key)) return *found;
  }
  if (key.is_string()) return GetAttribute(budget, value, key.view());
  if (!key.is_integer()) return Value::Undefined(budget, fmt::format("[{}]", key.type_name()));
  if (value.is_list() || value.is_string()) {
    const int64_t length = IndexedLength(budget, value);
    const int64_t index = key.integer() + (key.integer() < 0 ? length : 0);
    if (index >= 0 && index < length) {
      return value.is_list() ? value.items()[index]
                             : SliceText(budget, value.text(), {index, 1, 1});
    }
  }
  return Value::Undefined(budget, fmt::format("[{}]", key.integer()));
}

Value GetSlice(Budget& budget, const Value& value, const Value& start, const Value& stop,
               const Value& step) {
  if (!value.is_string() && !value.is_list()) value.FailType("a string or a list");
  const Stride stride = Resolve(IndexedLength(budget, value), start, stop, step);
  if (value.is_string()) return SliceText(budget, value.text(), stride);
  std::vector<Value> items(stride.count);
  for (int64_t i = 0; i < stride.count; ++i) {
    items[i] = value.items()[stride.first + i * stride.step];
  }
  return Value::List(budget, std::move(items), value.type());
}

const Value* FindKey(Budget& budget, const Dict& dict, const Value& key) {
  if (key.is_string()) budget.StepOverBytes(key.view().size());
  return dict.Find(key);
}

void SetKey(Budget& budget, Dict& dict, const Value& key, const Value& value) {
  budget.StepOverBytes(key.is_string() ? key.view().size() : 0);
  dict.Set(key, value);
}

Value Iterate(Budget& budget, const Value& value) {
  if (value.is_list()) return value;
  std::vector<Value> items;
  if (value.is_string()) {
    for (size_t begin = 0, end = 0; begin < value.view().size(); begin = end) {
      NextCodePoint(value.view(), end);
      items.push_back(Value::String(budget, value.text().Slice(begin, end - begin)));
    }
  } else if (value.is(Type::kDict)) {
    for (const auto& entry : value.dict().entries()) items.push_back(entry.first);
  } else if (!value.is(Type::kUndefined)) {
    value.FailType("something to loop over");
  }
  return Value::List(budget, std::move(items));
}

std::vector<Value> Pairs(Budget& budget, const Dict& dict) {
  std::vector<Value> pairs;
  for (const auto& [key, value] : dict.entries()) {
    pairs.push_back(Value::List(budget, {key, value}, Type::kTuple));
  }
  return pairs;
}

int64_t Length(const Value& value) {
  if (value.is(Type::kUndefined)) return 0;
  if (value.is_string()) return CountCharacters(value.view());
  if (value.is(Type::kDict)) return std::ssize(value.dict().entries());
  if (!value.is_list() && !value.is(Type::kLoop)) value.FailType("something with a length");
  return std::ssize(value.items());
}

}  // namespace weft::jinja
