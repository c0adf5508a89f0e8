// Calls in <tool_call> tags: JSON for Qwen2.5, Qwen3 and Qwen3-Next, and more tags for Qwen3-Coder
// and Qwen3.5.
#include "coordinator/chat/dialects/dialects.h"
#include "coordinator/chat/json_call.h"
#include "coordinator/chat/tagged_call.h"

namespace weft {
namespace {

constexpr CallTags kQwenTags = {.name_start = "<function=",
                                .name_end = ">",
                                .key_start = "<parameter=",
                                .key_end = ">",
                                .value_end = "</parameter>",
                                .call_end = "</function>",
                                .pads_values = true};

// A model of either kind may write the other.
Copyable<CallReader> ReadQwenCall(const ReplySyntax& syntax, char first) {
  return first == '{' ? ReadJsonCall(syntax, first) : ReadTaggedCall(kQwenTags, syntax);
}

grammar::Rule QwenTaggedRule(const AllowedTool& tool, grammar::JsonGrammar& json) {
  return TaggedCallRule(kQwenTags, tool, json);
}

}  // namespace

Dialect QwenJsonDialect() {
  return {.markers = {kCallStart},
          .separator = "\n</tool_call>\n<tool_call>",
          .closing = "\n</tool_call>",
          .end_markers = {kCallEnd, kQwenTags.call_end},
          .read_call = ReadQwenCall,
          .call_rule = JsonCallRule};
}

std::optional<Dialect> QwenDialect(const DialectClues& clues) {
  if (!clues.TemplateHas(kCallStart)) return std::nullopt;
  Dialect dialect = QwenJsonDialect();
  dialect.has_one_system_message = clues.TemplateHas("must be at the beginning");
  if (!clues.TemplateHas(kQwenTags.key_start)) return dialect;
  dialect.lists_arguments = true;
  dialect.calls_end_thoughts = true;
  dialect.end_markers.push_back(kThinkingEnd);  // It may yet follow such calls.
  dialect.call_start = kQwenTags.name_start;
  dialect.call_rule = QwenTaggedRule;
  return dialect;
}

}  // namespace weft
