#include "coordinator/chat/reply_syntax.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "coordinator/chat/conversation.h"
#include "coordinator/chat/reply_grammar.h"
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

std::set<std::string> TypesOf(const ClientJson& property, const ClientJson& document) {
  std::set<std::string> types;
  std::vector<const ClientJson*> schemas = {&property};
  for (size_t i = 0; i < std::min<size_t>(schemas.size(), kMostSchemas); ++i) {
    for (const auto& [key, value] : schemas[i]->items()) {
      if (key == "const") types.insert(value.type_name());
      // Iterating over a single value visits it.
      for (const ClientJson& item : value) {
        if (key == "type" && item.is_string()) types.insert(item.get<std::string>());
        if (key == "enum") types.insert(item.type_name());
        if (key == "anyOf" || key == "oneOf" || key == "allOf") schemas.push_back(&item);
      }
      const ClientJson* target = key == "$ref" ? FollowReference(document, value) : nullptr;
      if (target != nullptr) schemas.push_back(target);
    }
  }
  return types;
}

std::map<std::string, std::set<std::string>> TypesOfParameters(const v1::Tool& tool) {
  std::map<std::string, std::set<std::string>> types;
  const absl::StatusOr<ClientJson> schema = ParseClientJson(tool.parameters());
  if (!schema.ok() || !schema->contains("properties")) return types;
  for (const auto& [name, property] : schema->at("properties").items()) {
    types[name] = TypesOf(property, *schema);
  }
  return types;
}

}  // namespace

const Dialect& PlainText() {
  static const Dialect& dialect = *new Dialect();
  return dialect;
}

std::vector<grammar::Piece> MarkerTokens(const Dialect& dialect, const Tokenizer& tokenizer) {
  std::set<std::string_view> spellings = {kThinkingStart, kThinkingEnd};
  for (const auto* list :
       {&dialect.markers, &dialect.next_markers, &dialect.end_markers, &dialect.tags}) {
    spellings.insert(list->begin(), list->end());
  }
  std::vector<grammar::Piece> markers;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    if (!tokenizer.Piece(token).empty() || tokenizer.EndsGeneration(token)) continue;
    const std::string_view spelling = tokenizer.Spelling(token);
    if (spellings.contains(spelling)) markers.push_back({spelling, token});
  }
  return markers;
}

ReplySyntax SyntaxOfReply(const v1::GenerateRequest& request, std::span<const Token> prompt,
                          const Dialect& dialect, std::span<const grammar::Piece> marker_tokens,
                          const Tokenizer& tokenizer) {
  ReplySyntax syntax = {.dialect = &dialect, .has_schema = !request.json_schema().empty()};
  const v1::Chat& chat = request.chat();
  if (dialect.thinks) syntax.thinking = ThinkingAfter(prompt, tokenizer);
  if (OffersTools(chat)) {
    for (const v1::Tool& tool : chat.tools()) {
      syntax.tools[tool.name()] = {TypesOfParameters(tool), tool.strict() || RequiresCall(chat)};
    }
    // A grammar leaves thoughts and text free, and so would not see these calls.
    if (!IsConstrained(request)) {
      syntax.calls_end_thoughts = dialect.calls_end_thoughts;
      syntax.call_start = dialect.call_start;
    }
    syntax.ends_after_a_call = chat.single_tool_call() || !chat.required_tool().empty();
  }
  for (const grammar::Piece& marker : marker_tokens) {
    if (MarksThinking(marker.bytes) ? syntax.thinking != ReplySyntax::Thinking::kNever
                                    : !syntax.tools.empty() || dialect.read_reply != nullptr) {
      syntax.markers.push_back(marker);
    }
  }
  return syntax;
}

}  // namespace weft
