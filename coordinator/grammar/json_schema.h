#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/grammar/json_grammar.h"

namespace weft::grammar {

// A rule that matches only JSON which the schema accepts, though not all of it: docs/constraints.md
// has the differences. A keyword that cannot be honoured is refused, by name and place.
absl::StatusOr<Rule> CompileSchema(JsonGrammar& json, std::string_view schema);

}  // namespace weft::grammar
