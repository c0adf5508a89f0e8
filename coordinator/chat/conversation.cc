#include "coordinator/chat/conversation.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "coordinator/text/json.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

constexpr int kMostTools = 512;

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
    if (tool.name().empty() || !std::ranges::all_of(tool.name(), IsNameByte)) {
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

ClientJson DescribeMessage(const v1::Message& message, const Dialect& dialect) {
  ClientJson json = {{"role", message.role() == "developer" ? "system" : message.role()},
                     {"content", message.content()}};
  if (!message.name().empty()) json["name"] = message.name();
  if (!message.reasoning().empty()) json["reasoning_content"] = message.reasoning();
  if (!message.tool_call_id().empty()) json["tool_call_id"] = message.tool_call_id();
  if (message.tool_calls().empty()) return json;
  if (dialect.write_calls != nullptr) {
    AddToContent(dialect.write_calls(dialect, message), json);
    return json;
  }
  for (const v1::ToolCall& call : message.tool_calls()) {
    ClientJson function = FunctionOf(call);
    if (dialect.lists_arguments && !function["arguments"].is_object()) {
      function["arguments"] = ClientJson::object();
    }
    json["tool_calls"].push_back(
        {{"id", call.id()}, {"type", "function"}, {"function", std::move(function)}});
  }
  return json;
}

void JoinSystemMessages(ClientJson& messages) {
  ClientJson joined = ClientJson::array();
  for (ClientJson& message : messages) {
    if (message["role"] != "system" || joined.empty()) {
      joined.push_back(std::move(message));
      continue;
    }
    std::string& content = ContentOf(SystemMessageOf(joined, ""));
    content += (content.empty() ? "" : "\n\n") + ContentOf(message);
  }
  messages = std::move(joined);
}

absl::StatusOr<std::string> VariablesWithEffort(const v1::Chat& chat, const Dialect& dialect) {
  const std::string& effort = chat.reasoning_effort();
  if (!dialect.takes_effort) {
    return InvalidArgument(
        "reasoning_effort is not supported by this model's chat template: give the template's own "
        "chat_template_kwargs");
  }
  if (!dialect.efforts.empty() && std::ranges::count(dialect.efforts, effort) == 0) {
    const std::vector<std::string> known(dialect.efforts.begin(), dialect.efforts.end());
    return InvalidArgument("reasoning_effort is \"{}\", but this model's are {}", effort,
                           absl::StrJoin(known, ", "));
  }
  WEFT_ASSIGN_OR_RETURN(ClientJson variables,
                        ParseObject(chat.chat_template_kwargs(), "chat_template_kwargs"));
  if (!variables.emplace("reasoning_effort", effort).second) {
    return InvalidArgument("reasoning_effort is also in chat_template_kwargs: give only one");
  }
  return ToText(variables);
}

}  // namespace

absl::StatusOr<Chat> ForTemplate(const v1::Chat& chat, const Dialect& dialect) {
  if (chat.messages().empty()) return InvalidArgument("the chat has no messages");
  WEFT_RETURN_IF_ERROR(CheckTools(chat));
  ClientJson messages = ClientJson::array();
  for (const v1::Message& message : chat.messages()) {
    if (message.role().empty()) return InvalidArgument("message {} has no role", messages.size());
    messages.push_back(DescribeMessage(message, dialect));
  }
  if (dialect.has_one_system_message) JoinSystemMessages(messages);
  if (dialect.arrange != nullptr) dialect.arrange(messages);

  Chat result = {.variables_json = chat.chat_template_kwargs()};
  if (!chat.reasoning_effort().empty()) {
    absl::StatusOr<std::string> variables = VariablesWithEffort(chat, dialect);
    if (!variables.ok()) return WithDetail(variables.status(), Detail::kField, "reasoning_effort");
    result.variables_json = *std::move(variables);
  }
  if (OffersTools(chat)) {
    WEFT_ASSIGN_OR_RETURN(const ClientJson tools, DescribeTools(chat));
    if (dialect.show_tools != nullptr) {
      dialect.show_tools(tools, messages);
    } else {
      result.tools_json = ToText(tools);
    }
  }
  result.messages_json = ToText(messages);
  return result;
}

ClientJson FunctionOf(const v1::ToolCall& call) {
  return {{"name", call.name()},
          {"arguments", ParseObject(call.arguments(), "").value_or(ClientJson(call.arguments()))}};
}

std::string& ContentOf(ClientJson& message) { return message["content"].get_ref<std::string&>(); }

ClientJson& SystemMessageOf(ClientJson& messages, std::string_view content) {
  if (messages[0]["role"] != "system") {
    messages.insert(messages.begin(), ClientJson{{"role", "system"}, {"content", content}});
  }
  return messages[0];
}

void AddToContent(const MarkedText& text, ClientJson& message) {
  std::vector<std::string> runs(1);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.IsTrusted(i) != (runs.size() % 2 == 1)) runs.emplace_back();
    runs.back() += text.view()[i];
  }
  message[kAdditionKey] = std::move(runs);
}

}  // namespace weft
