#include "coordinator/chat/dialect.h"

namespace weft {

Dialect DialectOf(std::string_view template_source) {
  const auto has = [&](std::string_view text) {
    return template_source.find(text) != std::string_view::npos;
  };
  Dialect dialect = {.markers = {kCallStart},
                     .separator = "\n</tool_call>\n<tool_call>",
                     .closing = "\n</tool_call>"};
  const Dialect list = {.opening = "[", .separator = ",", .closing = "]"};
  if (has("[TOOL_CALLS]")) {  // Mistral.
    dialect = list;
    dialect.markers = {"[TOOL_CALLS]"};
    dialect.has_short_ids = true;
  } else if (has("<|start_of_role|>") && has("tools") && !has(kCallStart)) {  // Granite 3.
    dialect = list;
    dialect.markers = {"<|tool_call|>", kCallStart};
    dialect.lacks = Dialect::Lacks::kEarlierCalls;
  } else if (has("<|start_header_id|>") && has("ipython")) {  // Llama 3.1 and later.
    dialect = {.markers = {"<|python_tag|>"}, .arguments_key = "parameters", .needs_marker = false};
  } else if (!has(kCallStart) || has("<arg_key>")) {
    dialect.lacks = Dialect::Lacks::kTools;
  }
  dialect.thinks = has(kThinkingStart) || has(kThinkingEnd);
  return dialect;
}

}  // namespace weft
