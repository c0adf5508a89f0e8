#include "coordinator/text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <numeric>

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/printing.h"
#include "coordinator/text/jinja/strings.h"

namespace weft::jinja {
namespace {

[[noreturn]] void FailOperands(std::string_view symbol, const Value& left, const Value& right) {
  left.RequireDefined();
  right.RequireDefined();
  Fail("cannot apply '{}' to {} and {}", symbol, left.type_name(), right.type_name());
}

// Wide enough for the product of any two integers.
using Wide = __int128;

int64_t Narrow(Wide value) {
  const auto narrow = static_cast<int64_t>(value);
  if (narrow != value) Refuse("an integer beyond 64 bits");
  return narrow;
}

int64_t CalculateIntegers(std::string_view symbol, Wide a, Wide b) {
  if (symbol == "+") return Narrow(a + b);
  if (symbol == "-") return Narrow(a - b);
  if (symbol == "*") return Narrow(a * b);
  if (symbol == "**") {
    int64_t power = 1;
    for (; b > 0; b /= 2) {
      if (b % 2 == 1) power = Narrow(power * a);
      if (b > 1) a = Narrow(a * a);
    }
    return power;
  }
  const Wide remainder = (a % b + b) % b;  // With the sign of the divisor.
  return Narrow(symbol == "%" ? remainder : (a - remainder) / b);
}

double CalculateFloats(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "/") return a / b;
  if (symbol == "**") return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return symbol == "%" ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value CalculateNumbers(std::string_view symbol, const Value& left, const Value& right) {
  if ((symbol.front() == '/' || symbol == "%") && right.number() == 0) Fail("division by zero");
  const bool is_fraction = symbol == "/" || (symbol == "**" && right.number() < 0);
  if (left.is_integer() && right.is_integer() && !is_fraction) {
    return Value::Integer(CalculateIntegers(symbol, left.integer(), right.integer()));
  }
  return Value::Float(CalculateFloats(symbol, left.number(), right.number()));
}

Value Concatenate(Budget& budget, const Value& left, const Value& right, Type type) {
  TextBuilder out(budget);
  Print(left, out);
  Print(right, out);
  return Value::String(budget, out.Take(), type);
}

bool IsListOrTuple(const Value& value) { return value.is(Type::kList) || value.is(Type::kTuple); }

Value Add(Budget& budget, const Value& left, const Value& right) {
  if (left.is(Type::kString) && right.is(Type::kString)) {
    return Concatenate(budget, left, right, Type::kString);
  }
  if (left.is_string() && right.is_string()) {
    return Concatenate(budget, EscapeHtml(budget, left), EscapeHtml(budget, right), Type::kMarkup);
  }
  if (!IsListOrTuple(left) || left.type() != right.type()) FailOperands("+", left, right);
  std::vector<Value> items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::List(budget, std::move(items), left.type());
}

Value Repeat(Budget& budget, const Value& value, int64_t count) {
  if (value.is_string()) {
    TextBuilder out(budget);
    for (int64_t i = 0; i < count; ++i) out.Append(value.text());
    return Value::String(out);
  }
  if (!IsListOrTuple(value)) value.FailType("a string or a list");
  Reservation reservation(budget);
  std::vector<Value> items;
  for (int64_t i = 0; i < count; ++i) {
    reservation.Grow(value.items().size() * sizeof(Value));
    items.insert(items.end(), value.items().begin(), value.items().end());
  }
  return Value::List(budget, std::move(items), value.type());
}

std::partial_ordering Order(Budget& budget, std::string_view symbol, const Value& left,
                            const Value& right);

bool Equal(Budget& budget, const Value& left, const Value& right) {
  budget.Step();
  if ((left.is_number() && right.is_number()) || (left.is_string() && right.is_string())) {
    return std::is_eq(Order(budget, "==", left, right));
  }
  if (left.type() != right.type()) return false;
  if (left.is_list()) {
    return std::ranges::equal(left.items(), right.items(),
                              [&](const Value& a, const Value& b) { return Equal(budget, a, b); });
  }
  if (left.is(Type::kDict)) {
    return left.dict().entries().size() == right.dict().entries().size() &&
           std::ranges::all_of(left.dict().entries(), [&](const auto& entry) {
             const Value* other = FindKey(budget, right.dict(), entry.first);
             return other != nullptr && Equal(budget, entry.second, *other);
           });
  }
  if (left.is(Type::kLongInteger)) return left.view() == right.view();
  return left.is(Type::kUndefined) || left.SameAs(right);
}

std::partial_ordering Order(Budget& budget, std::string_view symbol, const Value& left,
                            const Value& right) {
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (left.is_string() && right.is_string()) {
    budget.StepOverBytes(std::min(left.view().size(), right.view().size()));
    return left.view() <=> right.view();  // UTF-8 sorts as its code points do.
  }
  if (!IsListOrTuple(left) || left.type() != right.type()) FailOperands(symbol, left, right);
  const std::vector<Value>& a = left.items();
  const std::vector<Value>& b = right.items();
  for (size_t i = 0; i < a.size() && i < b.size(); ++i) {
    if (!Equal(budget, a[i], b[i])) return Order(budget, symbol, a[i], b[i]);
  }
  return a.size() <=> b.size();
}

bool Contains(Budget& budget, const Value& container, const Value& item) {
  if (container.is(Type::kUndefined)) return false;
  if (container.is(Type::kDict)) return FindKey(budget, container.dict(), item) != nullptr;
  if (container.is_list()) {
    return std::ranges::any_of(container.items(),
                               [&](const Value& other) { return Equal(budget, item, other); });
  }
  if (!container.is_string() || !item.is_string()) FailOperands("in", item, container);
  budget.StepOverBytes(container.view().size());
  return Find(container.view(), item.view()) != std::string_view::npos;
}

}  // namespace

Value Calculate(Budget& budget, std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") return Concatenate(budget, left, right, Type::kString);
  if (left.is_number() && right.is_number()) return CalculateNumbers(symbol, left, right);
  if (symbol == "+") return Add(budget, left, right);
  if (symbol == "*" && right.is_integer()) return Repeat(budget, left, right.integer());
  if (symbol == "*" && left.is_integer()) return Repeat(budget, right, left.integer());
  if (symbol == "%" && left.is_string()) return FormatPercent(budget, left.text(), right);
  FailOperands(symbol, left, right);
}

bool Compare(Budget& budget, std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return Equal(budget, left, right);
  if (symbol == "!=") return !Equal(budget, left, right);
  if (symbol == "in") return Contains(budget, right, left);
  if (symbol == "not in") return !Contains(budget, right, left);
  const std::partial_ordering order = Order(budget, symbol, left, right);
  if (symbol == "<") return std::is_lt(order);
  if (symbol == "<=") return std::is_lteq(order);
  return symbol == ">" ? std::is_gt(order) : std::is_gteq(order);
}

std::vector<Value> SortedBy(Budget& budget, const std::vector<Value>& items,
                            const std::vector<Value>& keys, bool reverse) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    budget.Step();
    const std::partial_ordering result = Order(budget, "<", keys[a], keys[b]);
    if (result == std::partial_ordering::unordered) Fail("cannot sort NaN");
    return reverse ? std::is_gt(result) : std::is_lt(result);
  });
  std::vector<Value> sorted;
  sorted.reserve(items.size());
  for (const size_t i : order) sorted.push_back(items[i]);
  return sorted;
}

}  // namespace weft::jinja
