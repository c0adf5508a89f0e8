#include "coordinator/chat/conversation.h"

#include <xxhash.h>

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "coordinator/text/json.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

constexpr int kMostTools = 512;

constexpr std::string_view kToolInstructions = R"(These functions are at your disposal:
{}
To call one, answer in exactly this form. Its result will come back to you.
<tool_call>
{{"name": "the function's name", "arguments": {{"a parameter": "its value"}}}}
</tool_call>)";

absl::StatusOr<ClientJson> ParseObject(std::string_view text, std::string_view what) {
  absl::StatusOr<ClientJson> json = ParseClientJson(text.empty() ? "{}" : text);
  if (!json.ok()) return Annotate(json.status(), what);
  if (!json->is_object()) return InvalidArgument("{} must be a JSON object", what);
  return json;
}

absl::Status CheckTools(const v1::Chat& chat) {
  if (chat.tools_size() > kMostTools) {
    return InvalidArgument("there are {} tools, but may be {}", chat.tools_size(), kMostTools);
  }
  std::set<std::string_view> names;
  for (const v1::Tool& tool : chat.tools()) {
    const auto is_plain = [](char c) {
      return absl::ascii_isalnum(c) || std::string_view("_-.:/").find(c) != std::string_view::npos;
    };
    if (tool.name().empty() || !std::ranges::all_of(tool.name(), is_plain)) {
      return InvalidArgument("a tool's name is \"{}\", but must be letters, digits and _-.:/",
                             tool.name());
    }
    if (!names.insert(tool.name()).second) {
      return InvalidArgument("two tools are named \"{}\"", tool.name());
    }
  }
  if (!chat.required_tool().empty() && !names.contains(chat.required_tool())) {
    return InvalidArgument("the required tool \"{}\" is not among the tools", chat.required_tool());
  }
  if (!v1::Chat::ToolChoice_IsValid(chat.tool_choice())) {
    return InvalidArgument("tool_choice {} is unknown", int{chat.tool_choice()});
  }
  if (chat.tool_choice() == v1::Chat::TOOL_CHOICE_REQUIRED && names.empty()) {
    return InvalidArgument("tool_choice requires a call, but there are no tools");
  }
  return absl::OkStatus();
}

absl::StatusOr<ClientJson> DescribeTools(const v1::Chat& chat) {
  ClientJson tools = ClientJson::array();
  for (const v1::Tool& tool : chat.tools()) {
    ClientJson function = {{"name", tool.name()}, {"description", tool.description()}};
    WEFT_ASSIGN_OR_RETURN(function["parameters"],
                          ParseObject(tool.parameters(), "the parameters of " + tool.name()));
    tools.push_back({{"type", "function"}, {"function", std::move(function)}});
  }
  return tools;
}

std::string CallId(const std::string& id, const Dialect& dialect) {
  constexpr size_t kShort = 9;
  if (!dialect.has_short_ids || id.size() == kShort) return id;
  return fmt::format("{:016x}", XXH3_64bits(id.data(), id.size())).substr(0, kShort);
}

// Templates want the arguments as an object. Those that a model got wrong stay as they are, so that
// the conversation can go on.
ClientJson FunctionOf(const v1::ToolCall& call) {
  return {{"name", call.name()},
          {"arguments", ParseObject(call.arguments(), "").value_or(ClientJson(call.arguments()))}};
}

// All that follows their first marker.
std::string CallsAsText(const v1::Message& message, const Dialect& dialect) {
  const std::string_view gap = dialect.opening.empty() ? "\n" : "";
  std::string text(dialect.opening);
  for (int i = 0; i < message.tool_calls_size(); ++i) {
    text += fmt::format("{}{}{}", i > 0 ? dialect.separator : "", gap,
                        ToText(FunctionOf(message.tool_calls(i))));
  }
  return text.append(dialect.closing);
}

ClientJson DescribeMessage(const v1::Message& message, const Dialect& dialect) {
  ClientJson json = {{"role", message.role() == "developer" ? "system" : message.role()},
                     {"content", message.content()}};
  if (!message.name().empty()) json["name"] = message.name();
  if (!message.reasoning().empty()) json["reasoning_content"] = message.reasoning();
  if (!message.tool_call_id().empty())
    json["tool_call_id"] = CallId(message.tool_call_id(), dialect);
  if (message.tool_calls().empty()) return json;
  if (dialect.lacks != Dialect::Lacks::kNothing) {
    json[kCallsAsTextKey] = CallsAsText(message, dialect);
    return json;
  }
  for (const v1::ToolCall& call : message.tool_calls()) {
    json["tool_calls"].push_back(
        {{"id", CallId(call.id(), dialect)}, {"type", "function"}, {"function", FunctionOf(call)}});
  }
  return json;
}

std::string& ContentOf(ClientJson& message) { return message["content"].get_ref<std::string&>(); }

// The results of consecutive calls become one turn of the user's.
void AddResultAsUser(const v1::Message& result, bool follows_result, ClientJson& messages) {
  if (!follows_result) messages.push_back({{"role", "user"}, {"content", ""}});
  ContentOf(messages.back()) += fmt::format("{}<tool_response>\n{}\n</tool_response>",
                                            follows_result ? "\n" : "", result.content());
}

// They go into the first message, since some templates refuse a system message.
void Instruct(const ClientJson& tools, ClientJson& first_message) {
  std::string list;
  for (const ClientJson& tool : tools) list += ToText(tool["function"]) + "\n";
  const std::string instructions = fmt::format(kToolInstructions, list);
  std::string& content = ContentOf(first_message);
  content = first_message["role"] == "system" ? content + "\n\n" + instructions
                                              : instructions + "\n\n" + content;
}

}  // namespace

absl::StatusOr<Chat> ForTemplate(const v1::Chat& chat, const Dialect& dialect) {
  if (chat.messages().empty()) return InvalidArgument("the chat has no messages");
  WEFT_RETURN_IF_ERROR(CheckTools(chat));
  const bool lacks_tools = dialect.lacks == Dialect::Lacks::kTools;
  ClientJson messages = ClientJson::array();
  for (int i = 0; i < chat.messages_size(); ++i) {
    const v1::Message& message = chat.messages(i);
    if (message.role().empty()) return InvalidArgument("message {} has no role", i);
    if (lacks_tools && message.role() == "tool") {
      AddResultAsUser(message, i > 0 && chat.messages(i - 1).role() == "tool", messages);
    } else {
      messages.push_back(DescribeMessage(message, dialect));
    }
  }

  Chat result = {.variables_json = chat.chat_template_kwargs(), .calls_marker = dialect.markers[0]};
  if (OffersTools(chat)) {
    WEFT_ASSIGN_OR_RETURN(const ClientJson tools, DescribeTools(chat));
    if (lacks_tools) {
      Instruct(tools, messages[0]);
    } else {
      result.tools_json = ToText(tools);
    }
  }
  result.messages_json = ToText(messages);
  return result;
}

}  // namespace weft
