// Calls that are JSON objects: {"name": "f", "arguments": {"x": 1}}.
#pragma once

#include <string_view>

#include "coordinator/chat/dialect.h"

namespace weft {

// For calls in a JSON array after a marker, which the caller sets.
Dialect JsonListDialect();

// The members may come in either order, and the arguments may be called "parameters".
Copyable<CallReader> ReadJsonCall(const ReplySyntax& syntax, char first);

grammar::Rule JsonCallRule(const AllowedTool& tool, grammar::JsonGrammar& json);
grammar::Rule JsonCallRuleWithKey(std::string_view arguments_key, const AllowedTool& tool,
                                  grammar::JsonGrammar& json);

MarkedText WriteJsonCalls(const Dialect& dialect, const v1::Message& message);

}  // namespace weft
