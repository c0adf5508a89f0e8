// For templates without tools, such as Gemma's and Phi-3's. Weft explains Qwen's way of calling in
// the first message, and gives the template only turns of the user and the assistant.
#include "coordinator/chat/conversation.h"
#include "coordinator/chat/dialects/dialects.h"
#include "coordinator/chat/json_call.h"
#include "fmt/core.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

constexpr std::string_view kToolInstructions = R"(These functions are at your disposal:
{}
To call one, answer in exactly this form. Its result will come back to you.
<tool_call>
{{"name": "the function's name", "arguments": {{"a parameter": "its value"}}}}
</tool_call>)";

// Consecutive results, and what the user says next, become one turn, since some templates insist
// that turns alternate.
void GiveResultsToUser(ClientJson& messages) {
  ClientJson turns = ClientJson::array();
  bool follows_result = false;
  for (ClientJson& message : messages) {
    const bool is_result = message["role"] == "tool";
    if (is_result) {
      message = {
          {"role", "user"},
          {"content", fmt::format("<tool_response>\n{}\n</tool_response>", ContentOf(message))}};
    }
    if (std::exchange(follows_result, is_result) && message["role"] == "user") {
      ContentOf(turns.back()) += "\n" + ContentOf(message);
    } else {
      turns.push_back(std::move(message));
    }
  }
  messages = std::move(turns);
}

// They go into the first message, since some templates refuse a system message.
void Instruct(const ClientJson& tools, ClientJson& messages) {
  std::string list;
  for (const ClientJson& tool : tools) list += ToText(tool["function"]) + "\n";
  const std::string instructions = fmt::format(kToolInstructions, list);
  std::string& content = ContentOf(messages[0]);
  content = messages[0]["role"] == "system" ? content + "\n\n" + instructions
                                            : instructions + "\n\n" + content;
}

}  // namespace

Dialect UntaughtDialect() {
  Dialect dialect = QwenJsonDialect();
  dialect.write_calls = WriteJsonCalls;
  dialect.arrange = GiveResultsToUser;
  dialect.show_tools = Instruct;
  return dialect;
}

}  // namespace weft
