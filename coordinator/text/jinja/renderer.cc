#include "coordinator/text/jinja/renderer.h"

#include "coordinator/text/jinja/access.h"
#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/evaluator.h"
#include "coordinator/text/jinja/printing.h"

namespace weft::jinja {
namespace {

using ScopePointer = std::shared_ptr<Scope>;

ScopePointer Inside(std::shared_ptr<const Scope> parent) {
  return std::make_shared<Scope>(Scope{std::move(parent)});
}

class Renderer {
 public:
  Renderer(Budget& budget, const Dict& globals) : budget_(budget), evaluator_(budget, globals) {}

  Flow Run(const Block& block, const ScopePointer& scope, TextBuilder& out) {
    for (const Statement& statement : block) {
      const Flow flow = AtLine(statement.line, [&] {
        const DepthGuard guard = evaluator_.Enter();
        return std::visit([&](const auto& node) { return Run(node, scope, out); }, statement.node);
      });
      if (flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

 private:
  static Flow Run(Flow flow, const ScopePointer& /*scope*/, TextBuilder& /*out*/) { return flow; }

  Flow Run(const Output& node, const ScopePointer& scope, TextBuilder& out) {
    Print(evaluator_.Evaluate(node.value, *scope), out);
    return Flow::kNext;
  }

  Flow Run(const Assignment& node, const ScopePointer& scope, TextBuilder& /*out*/) {
    Assign(node.target, evaluator_.Evaluate(node.value, *scope), *scope);
    return Flow::kNext;
  }

  Flow Run(const If& node, const ScopePointer& scope, TextBuilder& out) {
    for (const auto& [condition, body] : node.branches) {
      if (!condition || evaluator_.Evaluate(*condition, *scope).truthy()) {
        return Run(body, scope, out);
      }
    }
    return Flow::kNext;
  }

  Flow Run(const For& node, const ScopePointer& scope, TextBuilder& out) {
    const Value list = ItemsToVisit(node, scope);
    bool finished_a_pass = false;  // Jinja runs the `else` unless one reached the body's end.
    for (int64_t i = 0; i < std::ssize(list.items()); ++i) {
      const ScopePointer pass = Inside(scope);
      pass->variables["loop"] = Value::Loop(list, i);
      Assign(node.target, list.items()[i], *pass);
      const Flow flow = Run(node.body, pass, out);
      if (flow == Flow::kBreak) break;
      finished_a_pass = finished_a_pass || flow == Flow::kNext;
    }
    return finished_a_pass ? Flow::kNext : Run(node.otherwise, Inside(scope), out);
  }

  Flow Run(const Capture& node, const ScopePointer& scope, TextBuilder& out) {
    const ScopePointer inner = Inside(scope);
    TextBuilder captured(budget_);
    if (const Flow flow = Run(node.body, inner, captured); flow != Flow::kNext) return flow;
    inner->variables[kCapturedText] = Value::String(captured);
    const Value value = evaluator_.Evaluate(node.filters, *inner);
    if (node.target) {
      Assign(*node.target, value, *scope);
    } else {
      Print(value, out);
    }
    return Flow::kNext;
  }

  Flow Run(const Scoped& node, const ScopePointer& scope, TextBuilder& out) {
    const ScopePointer inner = Inside(scope);
    for (const auto& [target, value] : node.assignments) {
      Assign(target, evaluator_.Evaluate(value, *scope), *inner);
    }
    return Run(node.body, inner, out);
  }

  Flow Run(const Macro& node, const ScopePointer& scope, TextBuilder& /*out*/) {
    // The scope holds the macro, so the macro must not hold the scope.
    const auto function = [this, &node, home = std::weak_ptr(scope)](Call& call) {
      if (home.expired()) Refuse("calling '{}' outside the block that defines it", node.name);
      return CallMacro(node, Inside(home.lock()), call);
    };
    scope->variables[node.name] = Value::FromFunction(budget_, function, Value());
    return Flow::kNext;
  }

  Value CallMacro(const Macro& macro, const ScopePointer& scope, const Call& call) {
    std::vector<Parameter> parameters;
    for (const Macro::Argument& argument : macro.arguments) {
      parameters.push_back({argument.name, Value::Undefined(budget_, argument.name)});
    }
    std::vector<Value> values(parameters.size());
    call.BindInto(parameters, values);
    for (size_t i = 0; i < values.size(); ++i) {
      const auto& [name, fallback] = macro.arguments[i];
      const bool left_out = values[i].SameAs(*parameters[i].fallback);
      if (left_out && fallback) values[i] = evaluator_.Evaluate(*fallback, *scope);
      scope->variables[name] = values[i];
    }
    TextBuilder out(budget_);
    Run(macro.body, scope, out);
    return Value::String(out);
  }

  Value ItemsToVisit(const For& node, const ScopePointer& scope) {
    Value list = Iterate(budget_, evaluator_.Evaluate(node.items, *scope));
    if (!node.condition) return list;
    Scope trial{scope};
    std::vector<Value> kept;
    for (const Value& item : list.items()) {
      Assign(node.target, item, trial);
      if (evaluator_.Evaluate(*node.condition, trial).truthy()) kept.push_back(item);
    }
    return Value::List(budget_, std::move(kept));
  }

  void Assign(const Expression& target, const Value& value, Scope& scope) {
    budget_.StepOverBytes(target.text.size());
    if (target.kind == Expression::kVariable) {
      scope.variables[target.text] = value;
    } else if (target.kind == Expression::kAttribute) {
      evaluator_.Evaluate(target.operands[0], scope).SetAttribute(target.text, value);
    } else {
      const Value list = Iterate(budget_, value);
      if (list.items().size() != target.operands.size()) {
        Fail("cannot unpack {} values into {}", list.items().size(), target.operands.size());
      }
      for (size_t i = 0; i < target.operands.size(); ++i) {
        Assign(target.operands[i], list.items()[i], scope);
      }
    }
  }

  Budget& budget_;
  Evaluator evaluator_;
};

}  // namespace

MarkedText Render(const Block& statements, const Dict& globals, Budget& budget) {
  TextBuilder out(budget);
  Renderer(budget, globals).Run(statements, Inside(nullptr), out);
  return out.Take();
}

}  // namespace weft::jinja
