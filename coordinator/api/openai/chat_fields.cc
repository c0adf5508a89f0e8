#include "coordinator/api/openai/chat_fields.h"

#include "absl/strings/str_join.h"
#include "fmt/core.h"
#include "nlohmann/json.hpp"

namespace weft::openai {
namespace {

std::string ReadContent(const Field& content) {
  if (!content || !content->is_array()) return content.String().value_or("");
  std::vector<std::string> texts;
  for (Field& part : content.Items()) {
    const std::string type = part["type"].Required().String().value_or("");
    if (type == "text" || type == "refusal") {
      texts.push_back(part[type == "text" ? "text" : "refusal"].Required().String().value_or(""));
    } else {
      part.Fail(fmt::format("is of type \"{}\", but Weft takes only text", type));
    }
  }
  return absl::StrJoin(texts, "\n");
}

// A tool, a call and a choice of tool are each {"type": "function", "function": {...}}.
Field FunctionIn(Field wrapper) {
  const Field type = wrapper["type"];
  if (type.String().value_or("function") != "function") type.Fail("must be \"function\"");
  return wrapper["function"].Required();
}

void ReadCall(Field& field, v1::ToolCall& call) {
  Field function = FunctionIn(field);
  call.set_id(field["id"].String().value_or(""));
  call.set_name(function["name"].Required().String().value_or(""));
  const Field arguments = function["arguments"];
  const bool is_parsed = arguments && arguments->is_object();
  call.set_arguments(is_parsed ? arguments.Object() : arguments.String().value_or(""));
}

// Clients send back whole replies with fields of their own, so unknown ones are let through here.
void ReadMessage(Field& field, v1::Message& message) {
  message.set_role(field["role"].Required().String().value_or(""));
  const Field content = field["content"];
  message.set_content(ReadContent(message.role() == "assistant" ? content : content.Required()));
  message.set_name(field["name"].String().value_or(""));
  message.set_reasoning(field["reasoning_content"].String().value_or(""));
  message.set_tool_call_id(field["tool_call_id"].String().value_or(""));
  for (Field& call : field["tool_calls"].Items()) ReadCall(call, *message.add_tool_calls());
  field["function_call"].RefuseIfPresent("use tool_calls");
  field["audio"].RefuseIfPresent();
}

void ReadTool(Field function, v1::Tool& tool) {
  tool.set_name(function["name"].Required().String().value_or(""));
  tool.set_description(function["description"].String().value_or(""));
  tool.set_parameters(function["parameters"].Object());
  tool.set_strict(function["strict"].Bool().value_or(false));
}

void ReadToolChoice(const Field& choice, v1::Chat& chat) {
  if (!choice || *choice == "auto") return;
  if (choice->is_object()) {
    const Field name = FunctionIn(choice)["name"];
    chat.set_required_tool(name.String().value_or(""));
    if (chat.required_tool().empty()) name.Fail("is required");
  } else if (*choice == "none") {
    chat.set_tool_choice(v1::Chat::TOOL_CHOICE_NONE);
  } else if (*choice == "required") {
    chat.set_tool_choice(v1::Chat::TOOL_CHOICE_REQUIRED);
  } else {
    choice.Fail(R"(must be "auto", "none", "required" or a function)");
  }
}

}  // namespace

void ReadChat(Field& body, v1::Chat& chat) {
  for (Field& message : body["messages"].Required().Items()) {
    ReadMessage(message, *chat.add_messages());
  }
  for (const Field& tool : body["tools"].Items()) ReadTool(FunctionIn(tool), *chat.add_tools());
  ReadToolChoice(body["tool_choice"], chat);
  chat.set_single_tool_call(!body["parallel_tool_calls"].Bool().value_or(true));
  chat.set_chat_template_kwargs(body["chat_template_kwargs"].Object());
  chat.set_reasoning_effort(body["reasoning_effort"].String().value_or(""));
  body["functions"].RefuseIfPresent("use tools");
  body["function_call"].RefuseIfPresent("use tool_choice");
}

}  // namespace weft::openai
