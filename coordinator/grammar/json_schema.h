#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/grammar/json_grammar.h"

namespace weft::grammar {

// A rule that matches only JSON which the schema accepts, though not all of it: docs/constraints.md
// has the differences. A keyword that cannot be honoured is refused, by name and place.
absl::StatusOr<Rule> CompileSchema(JsonGrammar& json, std::string_view schema);

struct CompiledSchema {
  Rule rule;
  // If the schema itself names an object's members, these are they.
  std::optional<std::vector<JsonGrammar::Member>> members;
};

// The same for a tool's arguments, which are an object unless the schema defers to others, as with
// anyOf. Some models write its members in a syntax of their own.
absl::StatusOr<CompiledSchema> CompileObjectSchema(JsonGrammar& json, std::string_view schema);

}  // namespace weft::grammar
