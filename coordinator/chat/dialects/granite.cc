// Granite 3: <|tool_call|>[{…}, {…}]. Its templates show the tools, but no earlier calls.
#include "coordinator/chat/dialects/dialects.h"
#include "coordinator/chat/json_call.h"

namespace weft {

std::optional<Dialect> GraniteDialect(const DialectClues& clues) {
  if (!clues.TemplateHas("<|start_of_role|>") || !clues.TemplateHas("tools") ||
      clues.TemplateHas(kCallStart)) {
    return std::nullopt;
  }
  Dialect dialect = JsonListDialect();
  dialect.markers = {"<|tool_call|>", kCallStart};
  dialect.write_calls = WriteJsonCalls;
  return dialect;
}

}  // namespace weft
