// The entry to an interpreter for Jinja, as the `transformers` library sets it up for chat
// templates. Source goes through the lexer and the parser to a syntax tree; the renderer runs its
// statements, and the evaluator its expressions.
#pragma once

#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "coordinator/text/jinja/budget.h"
#include "coordinator/text/jinja/syntax.h"
#include "coordinator/text/jinja/value.h"
#include "coordinator/text/marked_text.h"

namespace weft::jinja {

// Thread-safe. Errors give their line. What the interpreter lacks is Unimplemented, and any other
// failure is InvalidArgument.
class Template {
 public:
  static absl::StatusOr<Template> Parse(std::string_view source, const Limits& limits = {});

  // `make_variables` is a function so that they count against the limits; it may Fail(). In the
  // result, only bytes copied from the source or from trusted variables are trusted.
  absl::StatusOr<MarkedText> Render(absl::FunctionRef<Dict(Budget&)> make_variables) const;

 private:
  Template(Block statements, const Limits& limits)
      : statements_(std::move(statements)), limits_(limits) {}

  Block statements_;
  Limits limits_;
};

}  // namespace weft::jinja
