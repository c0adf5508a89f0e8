#pragma once

#include "absl/status/statusor.h"
#include "coordinator/chat/reply_syntax.h"
#include "coordinator/grammar/grammar.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// Whether the request has a schema, or a tool that is required or strict.
bool IsConstrained(const v1::GenerateRequest& request);

// The replies that such a request allows, thoughts and all. ReplyParser finds no call in them but
// those that the grammar has.
absl::StatusOr<grammar::Rule> ReplyGrammar(const v1::GenerateRequest& request,
                                           const ReplySyntax& syntax, grammar::Grammar& grammar);

}  // namespace weft
