// How a family of models is told of tools, and writes its thoughts and its calls. Each family is a
// file in dialects/ and a line in dialect.cc.
#pragma once

#include <string_view>
#include <vector>

#include "coordinator/chat/readers.h"
#include "coordinator/grammar/json_grammar.h"
#include "coordinator/text/json.h"
#include "coordinator/text/marked_text.h"
#include "coordinator/text/tokenizer.h"
#include "weft/v1/inference.pb.h"

namespace weft {

struct AllowedReplies;
struct AllowedTool;
struct ReplySyntax;

inline constexpr std::string_view kThinkingStart = "<think>";
inline constexpr std::string_view kThinkingEnd = "</think>";
inline constexpr std::string_view kCallStart = "<tool_call>";
inline constexpr std::string_view kCallEnd = "</tool_call>";

// As it is made, it is that of plain text.
struct Dialect {
  // The prompt. Each function is null where the template needs no help, and they run in this order.

  bool has_one_system_message = false;  // The template drops or refuses any but the first message.
  bool lists_arguments = false;         // The template fails on arguments that are no object.
  // A message's earlier calls, as text to follow its content.
  MarkedText (*write_calls)(const Dialect& dialect, const v1::Message& message) = nullptr;
  // Puts OpenAI's messages in the shape that the template wants.
  void (*arrange)(ClientJson& messages) = nullptr;
  // Describes the tools in the messages. The template is then not given them.
  void (*show_tools)(const ClientJson& tools, ClientJson& messages) = nullptr;
  bool takes_effort = false;              // The template has the variable reasoning_effort.
  std::vector<std::string_view> efforts;  // Its values, if they are known.

  // The reply. Most are thoughts in <think> tags, text, and a run of calls: a marker, `opening`,
  // the calls with `separator` between, and `closing`.

  bool thinks = false;
  bool calls_end_thoughts = false;  // The model may leave out </think> before a marker.
  std::string_view lead;  // White space with which the model starts, and which is dropped.
  std::vector<std::string_view> markers;  // Any of them starts the calls. The first is the usual.
  bool needs_marker = true;               // Otherwise a reply that starts with a call needs none.
  // A call's own first tag, if that and a tool's name will do for a marker. No grammar has this.
  std::string_view call_start;
  std::string_view opening;
  std::string_view separator;  // Empty if a reply has only one call.
  std::string_view closing;
  // After a call, the parts of those three that start another, and those that are dropped.
  std::vector<std::string_view> next_markers;
  std::vector<std::string_view> end_markers;
  // Whatever else the model writes that may be a control token.
  std::vector<std::string_view> tags;
  // For the call that starts with `first`.
  Copyable<CallReader> (*read_call)(const ReplySyntax& syntax, char first) = nullptr;
  // The calls of one tool. Its reader must get from each of them arguments that the tool allows.
  grammar::Rule (*call_rule)(const AllowedTool& tool, grammar::JsonGrammar& json) = nullptr;

  // Set for replies of another shape, which have their tags even without tools.
  Copyable<ReplyReader> (*read_reply)(const ReplySyntax& syntax) = nullptr;
  grammar::Rule (*reply_rule)(const AllowedReplies& allowed, grammar::Grammar& grammar) = nullptr;
};

// What a family is told by.
struct DialectClues {
  std::string_view template_source;
  const Tokenizer& tokenizer;

  bool TemplateHas(std::string_view text) const {
    return template_source.find(text) != std::string_view::npos;
  }
  bool HasToken(std::string_view spelling) const;
};

// A template of no family that Weft knows gets Qwen's way of calling, and instructions in it.
Dialect DialectOf(const DialectClues& clues);

}  // namespace weft
