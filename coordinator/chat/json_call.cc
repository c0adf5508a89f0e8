#include "coordinator/chat/json_call.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "coordinator/chat/conversation.h"
#include "coordinator/chat/reply_grammar.h"
#include "coordinator/text/json.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

std::optional<std::string> Unquoted(std::string_view json) {
  const absl::StatusOr<ClientJson> value = ParseClientJson(json);
  if (!value.ok() || !value->is_string()) return std::nullopt;
  return value->get<std::string>();
}

class JsonCallReader final : public CallReader {
 public:
  CallProgress Push(char byte, CallSoFar& call) override;

 private:
  bool in_arguments() const { return key_ == R"("arguments")" || key_ == R"("parameters")"; }
  bool EndMember(CallSoFar& call);

  JsonScanner json_;
  std::optional<std::string> key_;  // With its quotes, once its colon has come.
  std::string text_;                // Of the key or the value, unless that is being passed on.
  bool has_arguments_ = false;
};

CallProgress JsonCallReader::Push(char byte, CallSoFar& call) {
  const int depth = json_.depth();
  const bool is_outermost = depth == 1 && !json_.in_string();
  json_.Push(byte);
  if (depth == 0) return byte == '{' ? CallProgress::kMore : CallProgress::kEndedBefore;
  if (is_outermost) {
    if (byte == ',' || byte == '}') {
      if (!EndMember(call) || (byte == '}' && !call.name)) return CallProgress::kEndedBefore;
      if (byte == ',') return CallProgress::kMore;
      if (!has_arguments_) call.arguments += "{}";
      return CallProgress::kDone;
    }
    if (byte == ':' && !key_) {
      key_ = std::exchange(text_, "");
      const bool fits = call.name || in_arguments() || key_ == R"("name")" || key_ == R"("type")";
      return fits && !(in_arguments() && has_arguments_) ? CallProgress::kMore
                                                         : CallProgress::kEndedBefore;
    }
    if (absl::ascii_isspace(byte)) return CallProgress::kMore;
    // Models forget the brace that follows the arguments' own.
    if (in_arguments() && has_arguments_) return CallProgress::kEndedBefore;
    if (byte == ']' || (!key_ && byte != '"')) return CallProgress::kEndedBefore;
  }
  if (in_arguments() && json_.depth() > 1) has_arguments_ = true;
  (in_arguments() && has_arguments_ ? call.arguments : text_) += byte;
  return CallProgress::kMore;
}

bool JsonCallReader::EndMember(CallSoFar& call) {
  const std::optional<std::string> text = Unquoted(std::exchange(text_, ""));
  const bool is_name = key_ == R"("name")" && !call.name;
  if (is_name) call.name = text;
  // Some models quote the arguments, as OpenAI's API does.
  if (in_arguments() && text && !std::exchange(has_arguments_, true)) call.arguments += *text;
  key_.reset();
  return !is_name || text;
}

}  // namespace

Dialect JsonListDialect() {
  return {.opening = "[",
          .separator = ",",
          .closing = "]",
          .end_markers = {kCallEnd},
          .read_call = ReadJsonCall,
          .call_rule = JsonCallRule};
}

Copyable<CallReader> ReadJsonCall(const ReplySyntax& /*syntax*/, char /*first*/) {
  return JsonCallReader();
}

grammar::Rule JsonCallRule(const AllowedTool& tool, grammar::JsonGrammar& json) {
  return JsonCallRuleWithKey("arguments", tool, json);
}

grammar::Rule JsonCallRuleWithKey(std::string_view arguments_key, const AllowedTool& tool,
                                  grammar::JsonGrammar& json) {
  const grammar::JsonGrammar::Member members[] = {
      {"name", json.Quoted(json.grammar().Literal(tool.name))},
      {std::string(arguments_key), tool.arguments.rule}};
  return json.Object(members);
}

MarkedText WriteJsonCalls(const Dialect& dialect, const v1::Message& message) {
  MarkedText text = MarkedText::Trusted(dialect.markers[0]);
  for (int i = 0; i < message.tool_calls_size(); ++i) {
    text.Append(i == 0 ? dialect.opening : dialect.separator, /*trusted=*/true);
    if (dialect.opening.empty()) text.Append("\n");
    text.Append(ToText(FunctionOf(message.tool_calls(i))));
  }
  text.Append(dialect.closing, /*trusted=*/true);
  return text;
}

}  // namespace weft
