// Harmony, gpt-oss's format. A reply is several messages, each a header and a body:
//
//   <|channel|>analysis<|message|>Thoughts.<|end|><|start|>assistant
//   <|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city": "Bern"}<|call|>
//
// The prompt has the first one's <|start|>assistant. An answer is on the channel "final", and ends
// with <|return|>. A call ends the reply too, so there is only one.
#include <algorithm>
#include <map>
#include <utility>

#include "coordinator/chat/conversation.h"
#include "coordinator/chat/dialects/dialects.h"
#include "coordinator/chat/passage.h"
#include "coordinator/chat/reply_grammar.h"
#include "fmt/core.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

using grammar::Grammar;
using grammar::Rule;

constexpr std::string_view kChannel = "<|channel|>";
constexpr std::string_view kBody = "<|message|>";
constexpr std::string_view kBodyEnd = "<|end|>";
// Both together, so that a reply can quote either.
constexpr std::string_view kNextMessage = "<|end|><|start|>";
constexpr std::string_view kRecipient = "to=";
constexpr std::string_view kFunctions = "functions.";

// The word after the last `label`. The model sometimes names a channel twice, and means the second.
std::string_view WordAfter(std::string_view label, std::string_view header) {
  const size_t start = header.rfind(label);
  if (start == std::string_view::npos) return "";
  header.remove_prefix(start + label.size());
  return {header.begin(), std::ranges::find_if_not(header, IsNameByte)};
}

class HarmonyReader final : public ReplyReader {
 public:
  explicit HarmonyReader(const ReplySyntax& syntax) : syntax_(&syntax) {}

  void Push(char byte, ReplySoFar& reply) override {
    switch (state_) {
      case State::kHeader:
        return PushHeader(byte, reply);
      case State::kBody:
        return PushBody(byte, reply);
      case State::kArguments:
        return PushArguments(byte, reply);
    }
  }

  // A header that was cut short is dropped.
  void Finish(ReplySoFar& reply) override {
    if (state_ == State::kBody && !body_.marker().starts_with(kBodyEnd)) Write(body_.held(), reply);
    if (state_ == State::kArguments && !arguments_ && may_be_empty_) EndEmptyCall(reply);
  }

 private:
  enum class State { kHeader, kBody, kArguments };

  void PushHeader(char byte, ReplySoFar& reply) {
    if (header_.empty() && absl::ascii_isspace(byte)) return;
    header_ += byte;
    if (header_.ends_with(kBody)) return EndHeader(reply);
    if (byte == ' ') ++spaces_;
    if (MayBeHeader()) return;
    BeginBody(/*is_reasoning=*/false);
    for (const char held : std::exchange(header_, "")) Push(held, reply);
  }

  // Prose where a header should be is the answer of a model that has lost its way.
  bool MayBeHeader() const {
    constexpr int kMostSpaces = 6;
    const auto may_start = [&](std::string_view start) {
      return start.starts_with(header_) || header_.starts_with(start);
    };
    return spaces_ <= kMostSpaces && header_.back() != '\n' &&
           (may_start("<|") || may_start(kRecipient) || (!is_first_ && may_start("assistant")));
  }

  void EndHeader(ReplySoFar& reply) {
    const std::string header = std::exchange(header_, "");
    std::string_view name = WordAfter(kRecipient, header);
    // The model was also taught tools of its own, such as browser.search, which a client may offer.
    const bool is_call = name.starts_with(kFunctions)
                             ? !syntax_->tools.empty() && name != kFunctions
                             : syntax_->tools.contains(name);
    if (!is_call) return BeginBody(WordAfter(kChannel, header) == "analysis");
    if (name.starts_with(kFunctions)) name.remove_prefix(kFunctions.size());
    reply.calls.push_back({std::string(name)});
    reply.is_in_call = true;
    arguments_.reset();
    const auto tool = syntax_->tools.find(name);
    may_be_empty_ = tool != syntax_->tools.end() && tool->second.types.empty();
    state_ = State::kArguments;
  }

  void BeginHeader() {
    state_ = State::kHeader;
    is_first_ = false;
    spaces_ = 0;
  }

  void BeginBody(bool is_reasoning) {
    state_ = State::kBody;
    is_reasoning_ = is_reasoning;
    body_ = Passage({kNextMessage}, /*trims_start=*/false);
    // JSON that follows a schema is the last message, whatever its strings spell.
    if (!is_reasoning && syntax_->has_schema) body_.IgnoreMarkers();
    needs_gap_ = is_reasoning ? has_reasoning_ : has_text_;
  }

  void PushBody(char byte, ReplySoFar& reply) {
    std::string text;
    const bool ends = body_.Push(byte, text);
    Write(text, reply);
    if (ends) BeginHeader();
  }

  void Write(std::string_view text, ReplySoFar& reply) {
    if (text.empty()) return;
    std::string& output = is_reasoning_ ? reply.reasoning : reply.text;
    if (std::exchange(needs_gap_, false)) output += "\n\n";
    output += text;
    (is_reasoning_ ? has_reasoning_ : has_text_) = true;
  }

  void PushArguments(char byte, ReplySoFar& reply) {
    if (!arguments_) {
      if (absl::ascii_isspace(byte)) return;
      if (byte == '<' && may_be_empty_) {
        EndEmptyCall(reply);
        return PushHeader(byte, reply);
      }
      arguments_.emplace();
      is_object_ = byte == '{';
    }
    reply.calls.back().arguments += byte;
    if (!arguments_->Push(byte) || !is_object_) return;
    reply.is_in_call = false;
    BeginHeader();
  }

  void EndEmptyCall(ReplySoFar& reply) {
    reply.calls.back().arguments += "{}";
    reply.is_in_call = false;
    BeginHeader();
  }

  const ReplySyntax* syntax_;
  State state_ = State::kHeader;
  bool is_first_ = true;
  std::string header_;
  int spaces_ = 0;

  Passage body_{{}, false};
  bool is_reasoning_ = false;
  bool needs_gap_ = false;  // From the last message of its kind.
  bool has_reasoning_ = false;
  bool has_text_ = false;

  std::optional<JsonScanner> arguments_;
  bool is_object_ = false;
  bool may_be_empty_ = false;  // With parameters, a call with no body may have been cut short.
};

Copyable<ReplyReader> ReadHarmony(const ReplySyntax& syntax) { return HarmonyReader(syntax); }

// The end of the header of a body that is JSON.
Rule JsonHeaderEnd(Grammar& g) {
  const Rule type = g.Choice({g.Literal(" <|constrain|>json"), g.Literal("<|constrain|>json"),
                              g.Literal(" json"), g.Empty()});
  return g.Sequence({type, g.Literal(kBody)});
}

// The recipient may come before the channel or after it.
Rule HarmonyCallRule(const AllowedTool& tool, grammar::JsonGrammar& json) {
  Grammar& g = json.grammar();
  const Rule recipient = g.Literal(fmt::format(" {}{}{}", kRecipient, kFunctions, tool.name));
  const Rule channel = g.Literal("<|channel|>commentary");
  return g.Sequence({g.Choice({g.Sequence({channel, recipient}), g.Sequence({recipient, channel})}),
                     JsonHeaderEnd(g), tool.arguments.rule});
}

Rule HarmonyReplyRule(const AllowedReplies& allowed, Grammar& g) {
  const Rule body = g.Through({&kNextMessage, 1}, g.Literal("assistant"), /*may_end=*/false);
  const Rule earlier = g.Choice({g.Sequence({g.Literal("<|channel|>analysis<|message|>"), body})});
  const Rule last = g.Never();
  if (allowed.call) g.AddAlternative(last, *allowed.call);
  if (allowed.value) {
    g.AddAlternative(last,
                     g.Sequence({g.Literal("<|channel|>final"), JsonHeaderEnd(g), *allowed.value}));
  }
  if (allowed.any_text) {
    g.AddAlternative(earlier, g.Sequence({g.Literal("<|channel|>commentary<|message|>"), body}));
    const Rule text = g.Through({&kNextMessage, 1}, g.Never(), /*may_end=*/true);
    g.AddAlternative(last, g.Sequence({g.Literal("<|channel|>final<|message|>"), text}));
  }
  // A model that is kept from the answer that it wants might otherwise think without end.
  return g.Sequence({g.Repeat(earlier, 0, allowed.any_text ? grammar::kUnbounded : 1), last});
}

// The template has one place for what comes before a call, and refuses a message with two.
void GatherThoughts(ClientJson& message) {
  std::string thoughts = message.value("reasoning_content", "");
  if (thoughts.empty()) return;
  if (message.contains("tool_calls") && !ContentOf(message).empty()) {
    thoughts += "\n\n" + std::exchange(ContentOf(message), "");
  }
  message["thinking"] = std::move(thoughts);
}

// The template shows only a message's first call, and takes every result to be of the last call.
// So each call becomes a message, and its result comes next. Results without a known id go in
// order.
void SeparateCalls(ClientJson& messages) {
  ClientJson separate = ClientJson::array();
  for (size_t i = 0; i < messages.size();) {
    ClientJson message = std::move(messages[i++]);
    GatherThoughts(message);
    if (!message.contains("tool_calls")) {
      separate.push_back(std::move(message));
      continue;
    }
    ClientJson calls = std::move(message["tool_calls"]);
    std::multimap<std::string, size_t> unanswered;
    for (size_t k = 0; k < calls.size(); ++k) unanswered.emplace(calls[k].value("id", ""), k);
    std::vector<std::vector<ClientJson>> results(calls.size());
    for (size_t n = 0; i < messages.size() && messages[i]["role"] == "tool"; ++i, ++n) {
      const std::string id = messages[i].value("tool_call_id", "");
      size_t k = std::min(n, calls.size() - 1);
      if (unanswered.contains(id)) k = unanswered.extract(unanswered.lower_bound(id)).mapped();
      results[k].push_back(std::move(messages[i]));
    }
    for (size_t k = 0; k < calls.size(); ++k) {
      message["tool_calls"] = ClientJson::array({std::move(calls[k])});
      separate.push_back(std::exchange(message, {{"role", "assistant"}, {"content", ""}}));
      for (ClientJson& result : results[k]) separate.push_back(std::move(result));
    }
  }
  messages = std::move(separate);
}

}  // namespace

std::optional<Dialect> HarmonyDialect(const DialectClues& clues) {
  if (!clues.TemplateHas(kChannel) || !clues.TemplateHas("<|start|>assistant")) return std::nullopt;
  return Dialect{.has_one_system_message = true,
                 .arrange = SeparateCalls,
                 .efforts = {"low", "medium", "high"},
                 .tags = {"<|start|>", kChannel, "<|constrain|>", kBody, kBodyEnd},
                 .call_rule = HarmonyCallRule,
                 .read_reply = ReadHarmony,
                 .reply_rule = HarmonyReplyRule};
}

}  // namespace weft
