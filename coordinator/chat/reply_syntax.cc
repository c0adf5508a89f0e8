#include "coordinator/chat/reply_syntax.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "coordinator/chat/conversation.h"
#include "coordinator/text/json.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

bool MarksThinking(std::string_view text) { return text == kThinkingStart || text == kThinkingEnd; }

// A template may begin the thoughts itself, or write an empty block to turn them off.
ReplySyntax::Thinking ThinkingAfter(std::span<const Token> prompt, const Tokenizer& tokenizer) {
  std::string tail;
  for (const Token token : prompt.last(std::min<size_t>(prompt.size(), 16))) {
    tail += tokenizer.Shown(token);
  }
  absl::StripTrailingAsciiWhitespace(&tail);
  if (tail.ends_with(kThinkingStart)) return ReplySyntax::Thinking::kHasBegun;
  return tail.ends_with(kThinkingEnd) ? ReplySyntax::Thinking::kNever : ReplySyntax::Thinking::kMay;
}

bool AdmitsStrings(const ClientJson& schema) {
  if (!schema.is_object()) return false;
  const ClientJson type = schema.value("type", ClientJson());
  const ClientJson options = schema.value("anyOf", ClientJson::array());
  // Iterating over a single value visits it.
  return std::ranges::count(type, ClientJson("string")) > 0 ||
         std::ranges::any_of(options, AdmitsStrings);
}

std::set<std::string> StringParameters(const v1::Tool& tool) {
  std::set<std::string> names;
  const absl::StatusOr<ClientJson> schema = ParseClientJson(tool.parameters());
  if (!schema.ok() || !schema->contains("properties")) return names;
  for (const auto& [name, property] : schema->at("properties").items()) {
    if (AdmitsStrings(property)) names.insert(name);
  }
  return names;
}

}  // namespace

std::vector<grammar::Piece> MarkerTokens(const Dialect& dialect, const Tokenizer& tokenizer) {
  std::vector<grammar::Piece> markers;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    if (!tokenizer.Piece(token).empty() || tokenizer.EndsGeneration(token)) continue;
    const std::string_view spelling = tokenizer.Spelling(token);
    if (MarksThinking(spelling) || spelling == kCallEnd ||
        std::ranges::count(dialect.markers, spelling) > 0) {
      markers.push_back({spelling, token});
    }
  }
  return markers;
}

ReplySyntax SyntaxOfReply(const v1::GenerateRequest& request, std::span<const Token> prompt,
                          const Dialect& dialect, std::span<const grammar::Piece> marker_tokens,
                          const Tokenizer& tokenizer) {
  ReplySyntax syntax;
  const v1::Chat& chat = request.chat();
  if (dialect.thinks) syntax.thinking = ThinkingAfter(prompt, tokenizer);
  if (OffersTools(chat)) {
    syntax.calls = &dialect;
    for (const v1::Tool& tool : chat.tools()) syntax.tools[tool.name()] = StringParameters(tool);
    syntax.calls_follow_text = request.json_schema().empty();
    syntax.ends_after_a_call = chat.single_tool_call() || !chat.required_tool().empty();
  }
  for (const grammar::Piece& marker : marker_tokens) {
    if (MarksThinking(marker.bytes) ? syntax.thinking != ReplySyntax::Thinking::kNever
                                    : syntax.calls != nullptr) {
      syntax.markers.push_back(marker);
    }
  }
  return syntax;
}

}  // namespace weft
