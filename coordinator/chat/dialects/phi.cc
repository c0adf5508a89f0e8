// Phi-4-mini: <|tool_call|>[{…}, {…}]<|/tool_call|>. Its template takes the tools as text in a
// field of the system message, and shows no earlier calls.
#include "coordinator/chat/conversation.h"
#include "coordinator/chat/dialects/dialects.h"
#include "coordinator/chat/json_call.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

void ShowPhiTools(const ClientJson& tools, ClientJson& messages) {
  ClientJson functions = ClientJson::array();
  for (const ClientJson& tool : tools) functions.push_back(tool["function"]);
  SystemMessageOf(messages, "You are a helpful assistant.")["tools"] = ToText(functions);
}

}  // namespace

std::optional<Dialect> PhiDialect(const DialectClues& clues) {
  if (!clues.TemplateHas("<|/tool|>")) return std::nullopt;
  Dialect dialect = JsonListDialect();
  dialect.markers = {"<|tool_call|>"};
  dialect.closing = "]<|/tool_call|>";
  dialect.end_markers = {"<|/tool_call|>"};
  dialect.write_calls = WriteJsonCalls;
  dialect.show_tools = ShowPhiTools;
  return dialect;
}

}  // namespace weft
