// A parsed template.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/text/jinja/value.h"

namespace weft::jinja {

struct Expression {
  // The comments give `text`, if any, and the operands.
  enum Kind {
    kConstant,     // In `constant`: none, a boolean or a number.
    kString,       // The string.
    kVariable,     // Its name.
    kList,         // Items.
    kTuple,        // Items.
    kDict,         // Keys and values in turn.
    kAttribute,    // Its name; the object.
    kItem,         // The object and the key.
    kSlice,        // The object, start, stop and step.
    kCall,         // The function, then arguments.
    kFilter,       // Its name; the subject, then arguments.
    kTest,         // Its name; the subject, then arguments.
    kCaptured,     // Stands for the text of the block that a filter applies to.
    kNot,          // One operand.
    kSign,         // "+" or "-"; one operand.
    kArithmetic,   // The symbol; two operands.
    kComparison,   // Two or more operands, with the symbols between them in `labels`.
    kAnd,          // Two operands.
    kOr,           // Two operands.
    kConditional,  // The value, the condition, and perhaps the alternative.
  };

  Kind kind = kConstant;
  int line = 0;
  int height = 1;
  std::string text;
  Value constant;
  std::vector<Expression> operands;
  std::vector<std::string> labels;  // In calls, filters and tests, the last arguments' names.
};

struct Statement;
using Block = std::vector<Statement>;

// A target is a variable, a tuple of targets, or an attribute of a namespace.
struct Assignment {
  Expression target;
  Expression value;
};

struct Output {
  Expression value;
};

struct If {
  struct Branch {
    std::optional<Expression> condition;
    Block body;
  };
  std::vector<Branch> branches;
};

struct For {
  Expression target;
  Expression items;
  std::optional<Expression> condition;
  Block body;
  Block otherwise;
};

// {% set target | filters %} and, with no target, {% filter filters %}.
struct Capture {
  std::optional<Expression> target;
  Expression filters;
  Block body;
};

// {% with %} and {% generation %}.
struct Scoped {
  std::vector<Assignment> assignments;
  Block body;
};

struct Macro {
  struct Argument {
    std::string name;
    std::optional<Expression> fallback;
  };
  std::string name;
  std::vector<Argument> arguments;
  Block body;
};

// Where a block goes when it ends. As a statement, {% break %} or {% continue %}.
enum class Flow { kNext, kBreak, kContinue };

struct Statement {
  int line;
  std::variant<Output, Assignment, If, For, Capture, Scoped, Macro, Flow> node;
};

}  // namespace weft::jinja
