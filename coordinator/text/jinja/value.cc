#include "coordinator/text/jinja/value.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "coordinator/text/jinja/call.h"
#include "coordinator/text/jinja/error.h"

namespace weft::jinja {
namespace {

// Estimates of what the allocator hands out beside the contents.
constexpr size_t kObjectBytes = 128;
constexpr size_t kEntryBytes = 128;

struct BoundFunction {
  Value::Function function;
  Value self;
};

// Equal keys, such as 1, 1.0 and true, give equal strings.
std::optional<std::string> IndexKey(const Value& key) {
  if (key.is_string()) return std::string("s").append(key.view());
  if (key.is_integer()) return fmt::format("n{}", key.integer());
  if (key.is_number()) return fmt::format("n{}", key.number());
  if (key.is(Type::kNone)) return "none";
  return std::nullopt;
}

}  // namespace

struct Value::Object {
  explicit Object(Budget& budget) : reservation(budget) {}

  Reservation reservation;
  int depth = 0;  // Bounded, because printing, comparing and destroying a value all recurse.
  bool holds_namespace = false;
};

template <typename T>
struct Value::Holder : Object {
  Holder(Budget& budget, T value) : Object(budget), contents(std::move(value)) {}
  T contents;
};

template <typename T>
Value Value::Make(Budget& budget, Type type, size_t bytes, T contents) {
  Value value(type, 0);
  value.object_ = std::make_shared<Holder<T>>(budget, std::move(contents));
  value.object_->reservation.Grow(kObjectBytes + bytes);
  return value;
}

template <typename T>
T& Value::contents() const {
  return static_cast<Holder<T>&>(*object_).contents;
}

void Value::Enclose(const Value& member) const {
  object_->depth = std::max(object_->depth, 1 + (member.object_ ? member.object_->depth : 0));
  CheckDepth(object_->depth, object_->reservation.budget().limits().value_depth, "values");
  if (member.is(Type::kNamespace) || (member.object_ && member.object_->holds_namespace)) {
    if (is(Type::kNamespace)) Refuse("a namespace inside a namespace");
    object_->holds_namespace = true;
  }
}

Value Value::Float(double value) { return {Type::kFloat, std::bit_cast<int64_t>(value)}; }

Value Value::Undefined(Budget& budget, std::string_view name) {
  return Make(budget, Type::kUndefined, name.size(), std::string(name));
}

Value Value::String(Budget& budget, MarkedText text, Type type) {
  const size_t bytes = 2 * text.size();
  return Make(budget, type, bytes, std::move(text));
}

Value Value::List(Budget& budget, std::vector<Value> items, Type type) {
  const size_t bytes = items.capacity() * sizeof(Value);
  Value list = Make(budget, type, bytes, std::move(items));
  for (const Value& item : list.items()) list.Enclose(item);
  return list;
}

Value Value::FromDict(Budget& budget, Dict dict, Type type) {
  Value result = Make(budget, type, 0, std::move(dict));
  for (const auto& [key, value] : result.dict().entries()) {
    result.object_->reservation.Grow(kEntryBytes + (key.is_string() ? key.view().size() : 0));
    result.Enclose(value);
  }
  return result;
}

Value Value::Loop(const Value& list, int64_t index) {
  Value loop(Type::kLoop, index);
  loop.object_ = list.object_;
  return loop;
}

Value Value::FromFunction(Budget& budget, Function function, const Value& self) {
  Value result = Make(budget, Type::kFunction, 0, BoundFunction{std::move(function), self});
  result.Enclose(self);
  return result;
}

std::string_view Value::type_name() const {
  constexpr std::string_view kNames[] = {
      "undefined", "none",  "bool", "int",       "float", "long int",  "str",  "str",
      "list",      "tuple", "view", "generator", "dict",  "namespace", "loop", "function"};
  return kNames[static_cast<int>(type_)];
}

bool Value::truthy() const {
  if (is(Type::kUndefined) || is(Type::kNone)) return false;
  if (is_number()) return number() != 0;
  if (is_string()) return !text().empty();
  if (is_list()) return is(Type::kGenerator) || !items().empty();
  return !is(Type::kDict) || !dict().entries().empty();
}

int64_t Value::integer() const {
  if (!is_integer()) FailType("an integer");
  return scalar_;
}

double Value::number() const {
  if (!is_number()) FailType("a number");
  return is(Type::kFloat) ? std::bit_cast<double>(scalar_) : static_cast<double>(scalar_);
}

const MarkedText& Value::text() const {
  if (!is_string() && !is(Type::kLongInteger)) FailType("a string");
  return contents<MarkedText>();
}

const std::vector<Value>& Value::items() const {
  if (!is_list() && !is(Type::kLoop)) FailType("a list");
  return contents<std::vector<Value>>();
}

const Dict& Value::dict() const {
  if (!is(Type::kDict) && !is(Type::kNamespace)) FailType("a dictionary");
  return contents<Dict>();
}

int64_t Value::loop_index() const {
  if (!is(Type::kLoop)) FailType("a loop");
  return scalar_;
}

Value Value::Invoke(Call& call) const {
  if (!is(Type::kFunction)) FailType("a function");
  call.self = contents<BoundFunction>().self;
  call.StepOverStrings();
  return contents<BoundFunction>().function(call);
}

void Value::SetAttribute(std::string_view name, const Value& value) const {
  if (!is(Type::kNamespace)) FailType("a namespace");
  Enclose(value);
  if (dict().Find(name) == nullptr) object_->reservation.Grow(kEntryBytes + name.size());
  contents<Dict>().Set(String(object_->reservation.budget(), MarkedText(name)), value);
}

void Value::RequireDefined() const {
  if (is(Type::kUndefined)) Fail("'{}' is undefined", contents<std::string>());
}

void Value::FailType(std::string_view expected) const {
  RequireDefined();
  Fail("expected {}, but got {}", expected, type_name());
}

const Value* Dict::Find(const Value& key) const {
  const std::optional<std::string> index_key = IndexKey(key);
  return index_key ? FindByIndexKey(*index_key) : nullptr;
}

const Value* Dict::Find(std::string_view key) const {
  return FindByIndexKey(std::string("s").append(key));
}

const Value* Dict::FindByIndexKey(const std::string& key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : &entries_[found->second].second;
}

void Dict::Set(const Value& key, Value value) {
  std::optional<std::string> index_key = IndexKey(key);
  if (!index_key) Refuse("a key of type {}", key.type_name());
  const auto [position, is_new] = index_.try_emplace(*std::move(index_key), entries_.size());
  if (is_new) entries_.emplace_back(key, Value());
  entries_[position->second].second = std::move(value);
}

}  // namespace weft::jinja
