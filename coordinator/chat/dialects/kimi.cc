// Kimi K2: a section of calls, each an id such as functions.weather:0 and then its arguments.
#include <map>

#include "coordinator/chat/dialects/dialects.h"
#include "coordinator/chat/framed_call.h"
#include "coordinator/chat/reply_grammar.h"
#include "fmt/core.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

constexpr std::string_view kKimiSection = "<|tool_calls_section_begin|>";
constexpr std::string_view kKimiPrefix = "functions.";

// The model sometimes leaves out the prefix or the number.
std::string_view NameInId(std::string_view id) {
  if (id.starts_with(kKimiPrefix)) id.remove_prefix(kKimiPrefix.size());
  const size_t last = id.find_last_not_of("0123456789");
  return last != std::string_view::npos && id[last] == ':' ? id.substr(0, last) : id;
}

constexpr CallFrame kKimiFrame = {.opening = "<|tool_call_begin|>",
                                  .after_name = "<|tool_call_argument_begin|>",
                                  .name_in = NameInId};

Copyable<CallReader> ReadKimiCall(const ReplySyntax& /*syntax*/, char /*first*/) {
  return ReadFramedCall(kKimiFrame);
}

grammar::Rule KimiCallRule(const AllowedTool& tool, grammar::JsonGrammar& json) {
  grammar::Grammar& g = json.grammar();
  return g.Sequence({g.Literal(fmt::format("{}{}:", kKimiPrefix, tool.name)),
                     g.Repeat(g.OneOf("0-9"), 1, 5), g.Literal(kKimiFrame.after_name),
                     tool.arguments.rule});
}

// The id is all that names an earlier call's tool, and the model copies its form. So each becomes
// what the model would have written, counting through the whole chat.
void NumberCalls(ClientJson& messages) {
  std::map<std::string, std::string> ids;
  int count = 0;
  for (ClientJson& message : messages) {
    if (const auto id = ids.find(message.value("tool_call_id", "")); id != ids.end()) {
      if (message["role"] == "tool") message["tool_call_id"] = id->second;
    }
    if (!message.contains("tool_calls")) continue;
    for (ClientJson& call : message["tool_calls"]) {
      const auto name = call["function"]["name"].get<std::string>();
      std::string& id = ids[call["id"].get<std::string>()];
      id = fmt::format("{}{}:{}", kKimiPrefix, name, count++);
      call["id"] = id;
    }
  }
}

}  // namespace

std::optional<Dialect> KimiDialect(const DialectClues& clues) {
  if (!clues.TemplateHas(kKimiSection)) return std::nullopt;
  return Dialect{.arrange = NumberCalls,
                 .calls_end_thoughts = true,
                 .markers = {kKimiSection},
                 .opening = kKimiFrame.opening,
                 .separator = "<|tool_call_end|><|tool_call_begin|>",
                 .closing = "<|tool_call_end|><|tool_calls_section_end|>",
                 .next_markers = {kKimiFrame.opening},
                 .end_markers = {"<|tool_call_end|>", "<|tool_calls_section_end|>"},
                 .tags = {kKimiFrame.after_name},
                 .read_call = ReadKimiCall,
                 .call_rule = KimiCallRule};
}

}  // namespace weft
