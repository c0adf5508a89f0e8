// Mistral: [TOOL_CALLS][{…}, {…}]. Newer templates have [TOOL_CALLS]NAME[ARGS]{…} for each call,
// some with [CALL_ID]ID after the name.
#include <xxhash.h>

#include "coordinator/chat/dialects/dialects.h"
#include "coordinator/chat/framed_call.h"
#include "coordinator/chat/json_call.h"
#include "coordinator/chat/reply_grammar.h"
#include "fmt/core.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

constexpr std::string_view kMistralMarker = "[TOOL_CALLS]";
constexpr CallFrame kMistralFrame = {.after_name = "[ARGS]", .before_id = "[CALL_ID]"};

// The template insists on nine letters and digits.
constexpr int kMistralIdSize = 9;

void ShortenId(ClientJson& value) {
  auto& id = value.get_ref<std::string&>();
  if (id.size() == kMistralIdSize) return;
  id = fmt::format("{:016x}", XXH3_64bits(id.data(), id.size())).substr(0, kMistralIdSize);
}

void ShortenIds(ClientJson& messages) {
  for (ClientJson& message : messages) {
    if (message.contains("tool_call_id")) ShortenId(message["tool_call_id"]);
    if (!message.contains("tool_calls")) continue;
    for (ClientJson& call : message["tool_calls"]) ShortenId(call["id"]);
  }
}

Copyable<CallReader> ReadMistralCall(const ReplySyntax& syntax, char first) {
  return first == '{' ? ReadJsonCall(syntax, first) : ReadFramedCall(kMistralFrame);
}

grammar::Rule MistralCallRule(const AllowedTool& tool, grammar::JsonGrammar& json) {
  grammar::Grammar& g = json.grammar();
  const grammar::Rule id = g.Repeat(g.OneOf("0-9A-Za-z"), kMistralIdSize, kMistralIdSize);
  return g.Sequence({g.Literal(tool.name),
                     g.Optional(g.Sequence({g.Literal(kMistralFrame.before_id), id})),
                     g.Literal(kMistralFrame.after_name), tool.arguments.rule});
}

}  // namespace

std::optional<Dialect> MistralDialect(const DialectClues& clues) {
  if (!clues.TemplateHas(kMistralMarker)) return std::nullopt;
  Dialect dialect = JsonListDialect();
  if (clues.TemplateHas(kMistralFrame.after_name)) {
    dialect = {.separator = kMistralMarker,
               .tags = {kMistralFrame.before_id, kMistralFrame.after_name},
               .read_call = ReadMistralCall,
               .call_rule = MistralCallRule};
  }
  dialect.markers = {kMistralMarker};
  dialect.has_one_system_message = clues.TemplateHas("initial optional system message");
  dialect.arrange = ShortenIds;
  return dialect;
}

}  // namespace weft
