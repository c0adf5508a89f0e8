#pragma once

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/chat/reply_syntax.h"
#include "coordinator/grammar/grammar.h"
#include "coordinator/grammar/json_schema.h"
#include "weft/v1/inference.pb.h"

namespace weft {

struct AllowedTool {
  std::string_view name;
  std::string_view schema;
  const ReplySyntax::Tool& syntax;
  grammar::CompiledSchema arguments;  // Any object, unless the schema is enforced.
};

// What a reply may have after its thoughts.
struct AllowedReplies {
  bool any_text = false;               // Which calls may follow.
  std::optional<grammar::Rule> value;  // The JSON that the request's schema accepts.
  std::optional<grammar::Rule> call;   // Of any of the tools, by the dialect's `call_rule`.
};

// Whether the request has a schema, or a tool that is required or strict.
bool IsConstrained(const v1::GenerateRequest& request);

// The replies that such a request allows, thoughts and all. ReplyParser finds no call in them but
// those that the grammar has.
absl::StatusOr<grammar::Rule> ReplyGrammar(const v1::GenerateRequest& request,
                                           const ReplySyntax& syntax, grammar::Grammar& grammar);

}  // namespace weft
