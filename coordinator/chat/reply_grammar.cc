#include "coordinator/chat/reply_grammar.h"

#include <algorithm>

#include "base/status.h"
#include "coordinator/chat/conversation.h"
#include "coordinator/grammar/json_schema.h"

namespace weft {
namespace {

using grammar::Grammar;
using grammar::JsonGrammar;
using grammar::Rule;

bool RequiresCall(const v1::Chat& chat) {
  return chat.tool_choice() == v1::Chat::TOOL_CHOICE_REQUIRED || !chat.required_tool().empty();
}

absl::StatusOr<Rule> ArgumentsOf(const v1::Tool& tool, bool is_enforced, JsonGrammar& json) {
  if (!is_enforced) return json.Map(json.value());
  if (tool.parameters().empty() || tool.parameters() == "{}") return json.Object({});
  const absl::StatusOr<Rule> rule = CompileSchema(json, tool.parameters());
  return rule.ok() ? rule : Annotate(rule.status(), "the parameters of " + tool.name());
}

// All that follows the first marker.
absl::StatusOr<Rule> CallsOf(const v1::Chat& chat, const Dialect& dialect, JsonGrammar& json) {
  Grammar& g = json.grammar();
  const Rule call = g.Never();
  for (const v1::Tool& tool : chat.tools()) {
    if (!chat.required_tool().empty() && tool.name() != chat.required_tool()) continue;
    WEFT_ASSIGN_OR_RETURN(const Rule arguments,
                          ArgumentsOf(tool, tool.strict() || RequiresCall(chat), json));
    const JsonGrammar::Member members[] = {{"name", json.Quoted(g.Literal(tool.name()))},
                                           {std::string(dialect.arguments_key), arguments}};
    g.AddAlternative(call, json.Object(members));
  }
  const Rule another = g.Sequence({g.Literal(dialect.separator), json.space(), call});
  return g.Sequence({json.space(), g.Literal(dialect.opening), call,
                     g.Repeat(another, 0, dialect.separator.empty() ? 0 : grammar::kUnbounded),
                     g.Literal(dialect.closing)});
}

// Any text, and calls after it.
Rule TextThen(Rule calls, const Dialect& dialect, Grammar& g) {
  const Rule text = g.Through(dialect.markers, calls, /*may_end=*/true);
  if (dialect.needs_marker) return text;
  const Rule starts_no_call = g.OneOf(~grammar::BytesOf("\t-\r {<"));
  return g.Optional(g.Sequence({starts_no_call, text}));
}

absl::StatusOr<Rule> AnswerOf(const v1::GenerateRequest& request, const Dialect* dialect,
                              JsonGrammar& json) {
  Grammar& g = json.grammar();
  std::vector<Rule> answers;
  if (!request.json_schema().empty()) {
    const absl::StatusOr<Rule> value = CompileSchema(json, request.json_schema());
    WEFT_RETURN_IF_ERROR(Annotate(value.status(), "the JSON schema"));
    if (!RequiresCall(request.chat())) answers.push_back(*value);
  }
  if (dialect != nullptr) {
    WEFT_ASSIGN_OR_RETURN(const Rule calls, CallsOf(request.chat(), *dialect, json));
    if (answers.empty() && !RequiresCall(request.chat())) {
      answers.push_back(TextThen(calls, *dialect, g));
    }
    for (const std::string_view marker : dialect->markers) {
      answers.push_back(g.Sequence({g.Literal(marker), calls}));
    }
    if (!dialect->needs_marker) answers.push_back(calls);
  }
  return g.Choice(std::move(answers));
}

}  // namespace

bool IsConstrained(const v1::GenerateRequest& request) {
  const v1::Chat& chat = request.chat();
  return !request.json_schema().empty() ||
         (OffersTools(chat) &&
          (RequiresCall(chat) || std::ranges::any_of(chat.tools(), &v1::Tool::strict)));
}

absl::StatusOr<Rule> ReplyGrammar(const v1::GenerateRequest& request, const ReplySyntax& syntax,
                                  Grammar& grammar) {
  Grammar& g = grammar;
  JsonGrammar json(g);
  WEFT_ASSIGN_OR_RETURN(const Rule answer, AnswerOf(request, syntax.calls, json));
  const Rule after_thoughts = g.Sequence({g.Repeat(g.OneOf("\n "), 0, 2), answer});
  const Rule thoughts = g.Through({&kThinkingEnd, 1}, after_thoughts, /*may_end=*/false);
  if (syntax.thinking == ReplySyntax::Thinking::kHasBegun) return thoughts;

  const Rule start = g.Choice({answer});
  if (syntax.thinking == ReplySyntax::Thinking::kMay) {
    g.AddAlternative(start, g.Sequence({g.Literal(kThinkingStart), thoughts}));
  }
  // Many tokenizers join a space to the start of a word.
  return g.Sequence({g.Optional(g.Literal(" ")), start});
}

}  // namespace weft
