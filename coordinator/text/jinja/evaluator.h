#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "coordinator/text/jinja/call.h"
#include "coordinator/text/jinja/syntax.h"
#include "coordinator/text/jinja/value.h"

namespace weft::jinja {

// The variables of the template, of one pass of a loop, or of one call of a macro.
struct Scope {
  std::shared_ptr<const Scope> parent;
  std::map<std::string_view, Value> variables;  // The names are views into the syntax.
};

// The variable that an Expression::kCaptured reads. No template can spell it.
inline constexpr std::string_view kCapturedText = "<captured>";

// Computes the values of expressions, for one rendering.
class Evaluator {
 public:
  Evaluator(Budget& budget, const Dict& globals) : budget_(budget), globals_(globals) {}

  Value Evaluate(const Expression& expression, const Scope& scope);

  // Takes a step, and counts one level against the limit for as long as the result lives.
  DepthGuard Enter();

 private:
  Value Dispatch(const Expression& expression, const Scope& scope);
  Value LookUp(std::string_view name, const Scope& scope);
  std::vector<Value> EvaluateOperands(const Expression& expression, const Scope& scope);
  Value EvaluateStrict(const Expression& expression, std::vector<Value> operands);
  Value EvaluateComparison(const Expression& chain, const Scope& scope);
  Value EvaluateCall(const Expression& expression, const Scope& scope);
  Call MakeCall(const Expression& expression, std::string_view name, Value self,
                const Scope& scope);

  Budget& budget_;
  const Dict& globals_;
  int depth_ = 0;
};

}  // namespace weft::jinja
