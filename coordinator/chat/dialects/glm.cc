// GLM-4.5 and later: <tool_call>f <arg_key>x</arg_key> <arg_value>1</arg_value> </tool_call>.
#include "coordinator/chat/dialects/dialects.h"
#include "coordinator/chat/tagged_call.h"

namespace weft {
namespace {

constexpr CallTags kGlmTags = {.key_start = "<arg_key>",
                               .key_end = "</arg_key>",
                               .value_start = "<arg_value>",
                               .value_end = "</arg_value>",
                               .call_end = kCallEnd};

Copyable<CallReader> ReadGlmCall(const ReplySyntax& syntax, char /*first*/) {
  return ReadTaggedCall(kGlmTags, syntax);
}

// Not every version puts a line break between calls.
grammar::Rule GlmCallRule(const AllowedTool& tool, grammar::JsonGrammar& json) {
  grammar::Grammar& g = json.grammar();
  return g.Sequence({TaggedCallRule(kGlmTags, tool, json), g.Optional(g.Literal("\n"))});
}

}  // namespace

std::optional<Dialect> GlmDialect(const DialectClues& clues) {
  if (!clues.TemplateHas(kCallStart) || !clues.TemplateHas(kGlmTags.key_start)) return std::nullopt;
  return Dialect{
      .lists_arguments = true,
      .lead = "\n",
      .markers = {kCallStart},
      .separator = kCallStart,
      .end_markers = {kCallEnd},
      .tags = {kGlmTags.key_start, kGlmTags.key_end, kGlmTags.value_start, kGlmTags.value_end},
      .read_call = ReadGlmCall,
      .call_rule = GlmCallRule};
}

}  // namespace weft
