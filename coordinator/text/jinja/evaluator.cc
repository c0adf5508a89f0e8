#include "coordinator/text/jinja/evaluator.h"

#include "base/status.h"
#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/operators.h"

namespace weft::jinja {

DepthGuard Evaluator::Enter() {
  budget_.Step();
  return {depth_, budget_.limits().call_depth, "macro calls, blocks and expressions"};
}

Value Evaluator::Evaluate(const Expression& expression, const Scope& scope) {
  return AtLine(expression.line, [&] {
    const DepthGuard guard = Enter();
    return Dispatch(expression, scope);
  });
}

Value Evaluator::Dispatch(const Expression& expression, const Scope& scope) {
  const auto operand = [&](size_t i) { return Evaluate(expression.operands[i], scope); };
  switch (expression.kind) {
    case Expression::kConstant:
      return expression.constant;
    case Expression::kString:
      return Value::String(budget_, MarkedText::Trusted(expression.text));
    case Expression::kVariable:
      return LookUp(expression.text, scope);
    case Expression::kCaptured:
      return LookUp(kCapturedText, scope);
    case Expression::kAttribute:
      return GetAttribute(budget_, operand(0), expression.text);
    case Expression::kNot:
      return Value::Bool(!operand(0).truthy());
    case Expression::kAnd:
    case Expression::kOr: {
      const Value left = operand(0);
      return left.truthy() == (expression.kind == Expression::kOr) ? left : operand(1);
    }
    case Expression::kConditional:
      if (operand(1).truthy()) return operand(0);
      return expression.operands.size() > 2 ? operand(2) : Value::Undefined(budget_, "else");
    case Expression::kComparison:
      return EvaluateComparison(expression, scope);
    case Expression::kCall:
      return EvaluateCall(expression, scope);
    case Expression::kFilter:
    case Expression::kTest: {
      Call call = MakeCall(expression, expression.text, operand(0), scope);
      return expression.kind == Expression::kTest ? Value::Bool(ApplyTest(call))
                                                  : ApplyFilter(call);
    }
    default:
      return EvaluateStrict(expression, EvaluateOperands(expression, scope));
  }
}

Value Evaluator::LookUp(std::string_view name, const Scope& scope) {
  for (const Scope* level = &scope; level != nullptr; level = level->parent.get()) {
    budget_.StepOverBytes(name.size());
    const auto found = level->variables.find(name);
    if (found != level->variables.end()) return found->second;
  }
  if (const Value* global = globals_.Find(name)) return *global;
  if (const Builtin function = FindFunction(name)) {
    return Value::FromFunction(budget_, function, Value());
  }
  return Value::Undefined(budget_, name);
}

std::vector<Value> Evaluator::EvaluateOperands(const Expression& expression, const Scope& scope) {
  std::vector<Value> values;
  values.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) values.push_back(Evaluate(operand, scope));
  return values;
}

// The kinds that need the values of all their operands, and nothing else.
Value Evaluator::EvaluateStrict(const Expression& expression, std::vector<Value> operands) {
  switch (expression.kind) {
    case Expression::kList:
      return Value::List(budget_, std::move(operands));
    case Expression::kTuple:
      return Value::List(budget_, std::move(operands), Type::kTuple);
    case Expression::kDict: {
      Dict dict;
      for (size_t i = 0; i < operands.size(); i += 2) {
        SetKey(budget_, dict, operands[i], operands[i + 1]);
      }
      return Value::FromDict(budget_, std::move(dict));
    }
    case Expression::kItem:
      return GetItem(budget_, operands[0], operands[1]);
    case Expression::kSlice:
      return GetSlice(budget_, operands[0], operands[1], operands[2], operands[3]);
    case Expression::kSign:
      if (!operands[0].is_number()) operands[0].FailType("a number");
      return Calculate(budget_, "*", operands[0], Value::Integer(expression.text == "-" ? -1 : 1));
    default:
      WEFT_CHECK(expression.kind == Expression::kArithmetic);
      return Calculate(budget_, expression.text, operands[0], operands[1]);
  }
}

Value Evaluator::EvaluateComparison(const Expression& chain, const Scope& scope) {
  Value left = Evaluate(chain.operands[0], scope);
  for (size_t i = 0; i < chain.labels.size(); ++i) {
    Value right = Evaluate(chain.operands[i + 1], scope);
    if (!Compare(budget_, chain.labels[i], left, right)) return Value::Bool(false);
    left = std::move(right);
  }
  return Value::Bool(true);
}

Value Evaluator::EvaluateCall(const Expression& expression, const Scope& scope) {
  const Expression& callee = expression.operands[0];
  Value function;
  if (callee.kind == Expression::kAttribute) {
    const Value self = Evaluate(callee.operands[0], scope);
    function = GetAttribute(budget_, self, callee.text);
    if (function.is(Type::kUndefined)) {
      if (self.is(Type::kNone)) Fail("cannot call '{}' on none", callee.text);
      Refuse("the method '{}' of type {}", callee.text, self.type_name());
    }
  } else {
    function = Evaluate(callee, scope);
    if (function.is(Type::kUndefined) && callee.kind == Expression::kVariable) {
      Refuse("the function '{}'", callee.text);
    }
  }
  Call call = MakeCall(expression, callee.text, Value(), scope);
  return function.Invoke(call);
}

Call Evaluator::MakeCall(const Expression& expression, std::string_view name, Value self,
                         const Scope& scope) {
  Call call{budget_, name, std::move(self)};
  const size_t first_named = expression.operands.size() - expression.labels.size();
  for (size_t i = 1; i < expression.operands.size(); ++i) {
    Value value = Evaluate(expression.operands[i], scope);
    if (i < first_named) {
      call.positional.push_back(std::move(value));
    } else {
      call.keywords.emplace_back(expression.labels[i - first_named], std::move(value));
    }
  }
  return call;
}

}  // namespace weft::jinja
