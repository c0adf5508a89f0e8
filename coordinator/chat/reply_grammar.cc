#include "coordinator/chat/reply_grammar.h"

#include <algorithm>

#include "base/status.h"
#include "coordinator/chat/conversation.h"
#include "coordinator/chat/marked_reply.h"

namespace weft {
namespace {

absl::StatusOr<grammar::CompiledSchema> ArgumentsOf(const v1::Tool& tool, bool is_enforced,
                                                    grammar::JsonGrammar& json) {
  if (!is_enforced) return grammar::CompiledSchema{json.Map(json.value())};
  if (tool.parameters().empty() || tool.parameters() == "{}") {
    return grammar::CompiledSchema{json.Object({}), std::vector<grammar::JsonGrammar::Member>()};
  }
  auto compiled = CompileObjectSchema(json, tool.parameters());
  if (!compiled.ok()) return Annotate(compiled.status(), "the parameters of " + tool.name());
  return compiled;
}

absl::StatusOr<grammar::Rule> AnyCall(const v1::Chat& chat, const ReplySyntax& syntax,
                                      grammar::JsonGrammar& json) {
  std::vector<grammar::Rule> calls;
  for (const v1::Tool& tool : chat.tools()) {
    if (!chat.required_tool().empty() && tool.name() != chat.required_tool()) continue;
    AllowedTool allowed = {tool.name(), tool.parameters(), syntax.tools.at(tool.name())};
    WEFT_ASSIGN_OR_RETURN(allowed.arguments, ArgumentsOf(tool, allowed.syntax.is_enforced, json));
    calls.push_back(syntax.dialect->call_rule(allowed, json));
  }
  return json.grammar().Choice(std::move(calls));
}

}  // namespace

bool IsConstrained(const v1::GenerateRequest& request) {
  const v1::Chat& chat = request.chat();
  return !request.json_schema().empty() ||
         (OffersTools(chat) &&
          (RequiresCall(chat) || std::ranges::any_of(chat.tools(), &v1::Tool::strict)));
}

absl::StatusOr<grammar::Rule> ReplyGrammar(const v1::GenerateRequest& request,
                                           const ReplySyntax& syntax, grammar::Grammar& grammar) {
  grammar::JsonGrammar json(grammar);
  const bool requires_call = RequiresCall(request.chat());
  AllowedReplies allowed = {.any_text = !requires_call && request.json_schema().empty()};
  if (!request.json_schema().empty()) {
    const absl::StatusOr<grammar::Rule> value = CompileSchema(json, request.json_schema());
    WEFT_RETURN_IF_ERROR(Annotate(value.status(), "the JSON schema"));
    if (!requires_call) allowed.value = *value;
  }
  if (!syntax.tools.empty()) {
    WEFT_ASSIGN_OR_RETURN(allowed.call, AnyCall(request.chat(), syntax, json));
  }
  if (syntax.dialect->reply_rule != nullptr) return syntax.dialect->reply_rule(allowed, grammar);
  return MarkedReplyRule(syntax, allowed, json);
}

}  // namespace weft
