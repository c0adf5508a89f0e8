#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/text/jinja/budget.h"
#include "coordinator/text/marked_text.h"

namespace weft::jinja {

struct Call;
class Dict;

enum class Type : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInteger,
  kFloat,
  kLongInteger,  // From JSON, past 64 bits. It can only be printed.
  kString,
  kMarkup,  // A string that has been through `safe`: adding another to it escapes the other.
  kList,
  kTuple,
  kView,       // What range() and a dictionary's methods give.
  kGenerator,  // What `map`, `select` and the like give. True even when empty.
  kDict,
  kNamespace,
  kLoop,
  kFunction,
};

// A Python value. Copies are cheap and share their contents. As in Jinja's immutable sandbox, only
// a namespace ever changes; it cannot hold a namespace, so there are no cycles.
class Value {
 public:
  using Function = std::function<Value(Call&)>;

  Value() = default;  // None.
  static Value Bool(bool value) { return {Type::kBool, value}; }
  static Value Integer(int64_t value) { return {Type::kInteger, value}; }
  static Value Float(double value);
  static Value Undefined(Budget& budget, std::string_view name);
  static Value String(Budget& budget, MarkedText text, Type type = Type::kString);
  static Value String(TextBuilder& builder) { return String(builder.budget(), builder.Take()); }
  static Value List(Budget& budget, std::vector<Value> items, Type type = Type::kList);
  static Value FromDict(Budget& budget, Dict dict, Type type = Type::kDict);
  static Value Loop(const Value& list, int64_t index);
  static Value FromFunction(Budget& budget, Function function, const Value& self);

  Type type() const { return type_; }
  std::string_view type_name() const;  // Python's.
  bool is(Type type) const { return type_ == type; }
  bool is_integer() const { return is(Type::kInteger) || is(Type::kBool); }
  bool is_number() const { return is_integer() || is(Type::kFloat); }
  bool is_string() const { return is(Type::kString) || is(Type::kMarkup); }
  bool is_list() const { return type_ >= Type::kList && type_ <= Type::kGenerator; }
  bool truthy() const;

  // Each fails if the value is of another type.
  int64_t integer() const;
  double number() const;
  const MarkedText& text() const;           // Also a long integer's digits.
  const std::vector<Value>& items() const;  // Also those that a loop runs over.
  const Dict& dict() const;                 // Also a namespace's attributes.
  int64_t loop_index() const;
  Value Invoke(Call& call) const;
  void SetAttribute(std::string_view name, const Value& value) const;

  std::string_view view() const { return text().view(); }
  void RequireDefined() const;
  [[noreturn]] void FailType(std::string_view expected) const;

  // Python's `is`.
  bool SameAs(const Value& other) const {
    return type_ == other.type_ && scalar_ == other.scalar_ && object_ == other.object_;
  }

 private:
  struct Object;
  template <typename T>
  struct Holder;

  Value(Type type, int64_t scalar) : type_(type), scalar_(scalar) {}
  template <typename T>
  static Value Make(Budget& budget, Type type, size_t bytes, T contents);
  template <typename T>
  T& contents() const;
  void Enclose(const Value& member) const;

  Type type_ = Type::kNone;
  int64_t scalar_ = 0;  // A boolean, an integer, a float's bits or a loop's index.
  std::shared_ptr<Object> object_;
};

// Keeps its keys in the order in which they were first set. Keys are strings, numbers or none.
class Dict {
 public:
  const std::vector<std::pair<Value, Value>>& entries() const { return entries_; }
  const Value* Find(const Value& key) const;
  const Value* Find(std::string_view key) const;
  void Set(const Value& key, Value value);

 private:
  const Value* FindByIndexKey(const std::string& key) const;

  std::vector<std::pair<Value, Value>> entries_;
  std::map<std::string, size_t> index_;
};

}  // namespace weft::jinja
