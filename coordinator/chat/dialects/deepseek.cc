// DeepSeek. V3 and R1 write a call as "function", a separator, the name, and the arguments in a
// Markdown fence. V3.1 writes the name, the separator and the arguments.
#include "absl/strings/str_replace.h"
#include "coordinator/chat/conversation.h"
#include "coordinator/chat/dialects/dialects.h"
#include "coordinator/chat/framed_call.h"
#include "coordinator/chat/reply_grammar.h"
#include "fmt/core.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

constexpr std::string_view kDeepSeekCalls = "<｜tool▁calls▁begin｜>";
constexpr std::string_view kDeepSeekCall = "<｜tool▁call▁begin｜>";
constexpr std::string_view kDeepSeekSeparator = "<｜tool▁sep｜>";

struct DeepSeekVersion {
  CallFrame frame;
  std::string_view after_name;  // With its white space.
  std::string_view separator;
  std::string_view closing;
};

constexpr DeepSeekVersion kDeepSeekV3 = {
    .frame = {kDeepSeekCall, "function<｜tool▁sep｜>", "```json"},
    .after_name = "\n```json\n",
    .separator = "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>",
    .closing = "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"};

constexpr DeepSeekVersion kDeepSeekV31 = {.frame = {kDeepSeekCall, "", kDeepSeekSeparator},
                                          .after_name = kDeepSeekSeparator,
                                          .separator = "<｜tool▁call▁end｜><｜tool▁call▁begin｜>",
                                          .closing = "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"};

// The templates in circulation disagree on whether arguments are an object or text, and on whether
// content beside calls is none or empty. All of them show content as it is, though some cut it at
// the end of thoughts, which JSON can spell in another way.
MarkedText WriteDeepSeekCalls(const DeepSeekVersion& version, const v1::Message& message) {
  MarkedText text = MarkedText::Trusted(kDeepSeekCalls);
  for (int i = 0; i < message.tool_calls_size(); ++i) {
    const v1::ToolCall& call = message.tool_calls(i);
    text.Append(i == 0 ? kDeepSeekCall : version.separator, /*trusted=*/true);
    text.Append(version.frame.before_name, /*trusted=*/true);
    text.Append(call.name());
    text.Append(version.after_name, /*trusted=*/true);
    text.Append(call.arguments().empty()
                    ? "{}"
                    : absl::StrReplaceAll(call.arguments(), {{"</think>", "<\\/think>"}}));
  }
  text.Append(version.closing, /*trusted=*/true);
  return text;
}

// DeepSeek leaves this to the system message. The layout is the one that V3.1 expects.
void ShowDeepSeekTools(const DeepSeekVersion& version, const ClientJson& tools,
                       ClientJson& messages) {
  MarkedText text("\n\n## Tools\nYou have access to the following tools:\n");
  for (const ClientJson& tool : tools) {
    const ClientJson& function = tool["function"];
    text.Append(fmt::format(
        "\n### {}\nDescription: {}\n\nParameters: {}\n", function["name"].get<std::string>(),
        function["description"].get<std::string>(), ToText(function["parameters"])));
  }
  v1::Message example;
  for (const char* name : {"tool_name", "another_tool_name"}) {
    v1::ToolCall& call = *example.add_tool_calls();
    call.set_name(name);
    call.set_arguments(R"({"parameter": "value"})");
  }
  text.Append("\nTo call one tool or more, always use exactly this format:\n");
  text.Append(WriteDeepSeekCalls(version, example));
  text.Append("\n\nThe arguments must be JSON that follows the tool's parameters.\n");
  AddToContent(text, SystemMessageOf(messages, ""));
}

template <const DeepSeekVersion& kVersion>
Dialect DialectOfVersion() {
  return {.write_calls =
              [](const Dialect& /*dialect*/, const v1::Message& message) {
                return WriteDeepSeekCalls(kVersion, message);
              },
          .show_tools = [](const ClientJson& tools,
                           ClientJson& messages) { ShowDeepSeekTools(kVersion, tools, messages); },
          .markers = {kDeepSeekCalls},
          .opening = kDeepSeekCall,
          .separator = kVersion.separator,
          .closing = kVersion.closing,
          .next_markers = {kDeepSeekCall},
          .end_markers = {"```<｜tool▁call▁end｜>", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"},
          .tags = {kDeepSeekSeparator},
          .read_call = [](const ReplySyntax& /*syntax*/,
                          char /*first*/) { return ReadFramedCall(kVersion.frame); },
          .call_rule =
              [](const AllowedTool& tool, grammar::JsonGrammar& json) {
                grammar::Grammar& g = json.grammar();
                return g.Sequence({g.Literal(kVersion.frame.before_name), g.Literal(tool.name),
                                   g.Literal(kVersion.after_name), tool.arguments.rule});
              }};
}

}  // namespace

std::optional<Dialect> DeepSeekDialect(const DialectClues& clues) {
  // Most models distilled from R1 have its template, but not the tokens of its calls.
  if (!clues.TemplateHas(kDeepSeekCalls) || !clues.HasToken(kDeepSeekCalls)) return std::nullopt;
  Dialect dialect = clues.TemplateHas("```json") ? DialectOfVersion<kDeepSeekV3>()
                                                 : DialectOfVersion<kDeepSeekV31>();
  if (clues.TemplateHas("tools")) dialect.show_tools = nullptr;
  return dialect;
}

}  // namespace weft
