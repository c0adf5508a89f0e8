// Llama 3.1 and later: one {"name": …, "parameters": …}, perhaps after <|python_tag|>.
#include "coordinator/chat/dialects/dialects.h"
#include "coordinator/chat/json_call.h"

namespace weft {
namespace {

grammar::Rule LlamaCallRule(const AllowedTool& tool, grammar::JsonGrammar& json) {
  return JsonCallRuleWithKey("parameters", tool, json);
}

}  // namespace

std::optional<Dialect> LlamaDialect(const DialectClues& clues) {
  if (!clues.TemplateHas("<|start_header_id|>") || !clues.TemplateHas("ipython")) {
    return std::nullopt;
  }
  return Dialect{.markers = {"<|python_tag|>"},
                 .needs_marker = false,
                 .end_markers = {kCallEnd},
                 .read_call = ReadJsonCall,
                 .call_rule = LlamaCallRule};
}

}  // namespace weft
