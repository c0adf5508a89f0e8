// Calls that are a name, and then each argument's key and value in tags. A value is bare text, so
// only the tool's schema tells the string "1" from the number.
#pragma once

#include <string_view>

#include "coordinator/chat/reply_grammar.h"
#include "coordinator/chat/reply_syntax.h"

namespace weft {

// Each is ASCII. Those that are not empty end in '>' or '=', and have at most one '<', their first.
struct CallTags {
  std::string_view name_start;
  std::string_view name_end;
  std::string_view key_start;
  std::string_view key_end;
  std::string_view value_start;
  std::string_view value_end;
  std::string_view call_end;
  bool pads_values = false;  // With a line break on each side.
};

// It also takes a JSON object in place of the arguments' tags. The tags must outlive the reader.
Copyable<CallReader> ReadTaggedCall(const CallTags& tags, const ReplySyntax& syntax);

// Where bare text cannot be held to the schema, the rule has that JSON object.
grammar::Rule TaggedCallRule(const CallTags& tags, const AllowedTool& tool,
                             grammar::JsonGrammar& json);

}  // namespace weft
