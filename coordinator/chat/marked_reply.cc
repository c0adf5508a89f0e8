#include "coordinator/chat/marked_reply.h"

#include <algorithm>
#include <utility>

#include "coordinator/chat/passage.h"

namespace weft {
namespace {

using grammar::Grammar;
using grammar::JsonGrammar;
using grammar::Rule;

class MarkedReplyReader final : public ReplyReader {
 public:
  explicit MarkedReplyReader(const ReplySyntax& syntax)
      : syntax_(&syntax), dialect_(syntax.dialect) {
    if (syntax.thinking == ReplySyntax::Thinking::kHasBegun) BeginReasoning();
    if (syntax.thinking == ReplySyntax::Thinking::kNever) BeginText(!dialect_->lead.empty());
  }

  void Push(char byte, ReplySoFar& reply) override {
    switch (state_) {
      case State::kOpening:
        return PushOpening(byte, reply);
      case State::kReasoning:
        return PushReasoning(byte, reply);
      case State::kText:
        return PushText(byte, reply);
      case State::kCall:
        return PushCall(byte, reply);
    }
  }

  void Finish(ReplySoFar& reply) override {
    if (state_ == State::kOpening) reply.text += opening_;
    if (state_ == State::kReasoning) reply.reasoning += passage_.held();
    if (state_ == State::kText && (!has_called_ || passage_.has_text())) {
      reply.text += passage_.held();
    }
    if (reply.is_in_call) (*call_.reader)->Finish(reply.calls.back());
    (call_.is_in_thoughts ? reply.reasoning : reply.text) += call_.source;
  }

 private:
  enum class State { kOpening, kReasoning, kText, kCall };

  struct Call {
    bool is_marked = false;
    bool is_in_thoughts = false;
    // Both until it has a name, and joins the reply.
    CallSoFar so_far;
    std::string source;
    std::optional<Copyable<CallReader>> reader;
  };

  void PushOpening(char byte, ReplySoFar& reply) {
    constexpr size_t kMostSpace = 64;
    opening_ += byte;
    const std::string word(absl::StripLeadingAsciiWhitespace(opening_));
    if (word == kThinkingStart) return BeginReasoning();
    if (kThinkingStart.starts_with(word) && opening_.size() < kMostSpace) return;
    BeginText(!dialect_->lead.empty());
    for (const char held : opening_) Push(held, reply);
  }

  void PushReasoning(char byte, ReplySoFar& reply) {
    if (!passage_.Push(byte, reply.reasoning)) return;
    if (passage_.marker() == kThinkingEnd) return BeginText(/*trims_start=*/true);
    BeginCall(/*is_marked=*/true);
  }

  void PushText(char byte, ReplySoFar& reply) {
    if (!syntax_->tools.empty() && passage_.is_blank()) {
      if (has_called_ && (byte == ',' || byte == ';' || byte == ']')) return;
      if (byte == '{' && (has_called_ || (!dialect_->needs_marker && !has_text_))) {
        BeginCall(/*is_marked=*/false);
        return PushCall(byte, reply);
      }
    }
    if (has_text_ && syntax_->has_schema) passage_.IgnoreMarkers();
    const bool found_marker = passage_.Push(byte, reply.text);
    has_text_ |= passage_.has_text();
    if (!found_marker) return;
    if (std::ranges::count(dialect_->end_markers, passage_.marker()) > 0) {
      return BeginText(!has_text_);
    }
    BeginCall(/*is_marked=*/passage_.marker() != syntax_->call_start);
    if (call_.is_marked) return;
    call_.reader = dialect_->read_call(*syntax_, passage_.marker().front());
    for (const char held : passage_.marker()) (*call_.reader)->Push(held, call_.so_far);
  }

  void PushCall(char byte, ReplySoFar& reply) {
    if (!reply.is_in_call) call_.source += byte;
    if (!call_.reader) {
      if (absl::ascii_isspace(byte) || byte == '[') return;
      call_.reader = dialect_->read_call(*syntax_, byte);
    }
    CallProgress progress =
        (*call_.reader)->Push(byte, reply.is_in_call ? reply.calls.back() : call_.so_far);
    if (!reply.is_in_call && call_.so_far.name) {
      // Without a marker, only a tool's name tells a call from any other JSON or tag.
      const std::string& name = *call_.so_far.name;
      if (call_.is_marked ? name.empty() : !syntax_->tools.contains(name)) {
        progress = CallProgress::kEndedBefore;
      } else {
        reply.calls.push_back(std::exchange(call_.so_far, {}));
        reply.is_in_call = has_called_ = true;
        call_.source.clear();
      }
    }
    if (progress != CallProgress::kMore) EndCall(progress, byte, reply);
  }

  void EndCall(CallProgress progress, char byte, ReplySoFar& reply) {
    const bool was_call = std::exchange(reply.is_in_call, false);
    if (!was_call && call_.is_in_thoughts) return ResumeReasoning(reply);
    if (!was_call) {
      reply.text.append(call_.source, 0, call_.source.size() - 1);
      has_text_ = true;
    }
    call_ = {};
    BeginText(!has_text_);
    if (was_call && (progress == CallProgress::kDone || syntax_->ends_after_a_call)) return;
    passage_.Push(byte, reply.text);
  }

  void BeginReasoning() {
    std::vector<std::string_view> markers;
    if (syntax_->calls_end_thoughts) markers = dialect_->markers;
    markers.push_back(kThinkingEnd);
    state_ = State::kReasoning;
    passage_ = Passage(std::move(markers), /*trims_start=*/true);
  }

  // Thoughts that only mention a marker go on to their own end.
  void ResumeReasoning(ReplySoFar& reply) {
    const std::string source = std::exchange(call_, {}).source;
    state_ = State::kReasoning;
    passage_ = Passage({kThinkingEnd}, /*trims_start=*/false);
    for (const char held : source) Push(held, reply);
  }

  void BeginText(bool trims_start) {
    std::vector<std::string_view> markers;
    if (!syntax_->tools.empty()) markers = dialect_->markers;
    if (!syntax_->call_start.empty()) markers.push_back(syntax_->call_start);
    if (has_called_) {
      markers.insert(markers.end(), dialect_->next_markers.begin(), dialect_->next_markers.end());
      markers.insert(markers.end(), dialect_->end_markers.begin(), dialect_->end_markers.end());
    }
    state_ = State::kText;
    passage_ = Passage(std::move(markers), trims_start);
  }

  void BeginCall(bool is_marked) {
    call_.is_in_thoughts = state_ == State::kReasoning;
    state_ = State::kCall;
    call_.is_marked = is_marked;
    call_.source = passage_.held();
  }

  const ReplySyntax* syntax_;
  const Dialect* dialect_;
  State state_ = State::kOpening;
  std::string opening_;
  Passage passage_{{}, false};
  bool has_text_ = false;
  bool has_called_ = false;
  Call call_;
};

// All that follows the first marker.
Rule RunOfCalls(Rule call, const Dialect& dialect, JsonGrammar& json) {
  Grammar& g = json.grammar();
  const Rule another = g.Sequence({g.Literal(dialect.separator), json.space(), call});
  return g.Sequence({json.space(), g.Literal(dialect.opening), call,
                     g.Repeat(another, 0, dialect.separator.empty() ? 0 : grammar::kUnbounded),
                     g.Literal(dialect.closing)});
}

// Any text, and calls after it.
Rule TextThen(Rule calls, const Dialect& dialect, Grammar& g) {
  const Rule text = g.Through(dialect.markers, calls, /*may_end=*/true);
  if (dialect.needs_marker) return text;
  const Rule starts_no_call = g.OneOf(~grammar::BytesOf("\t-\r {<"));
  return g.Optional(g.Sequence({starts_no_call, text}));
}

Rule AnswerOf(const AllowedReplies& allowed, const Dialect& dialect, JsonGrammar& json) {
  Grammar& g = json.grammar();
  std::vector<Rule> answers;
  if (allowed.value) answers.push_back(*allowed.value);
  if (allowed.call) {
    const Rule calls = RunOfCalls(*allowed.call, dialect, json);
    if (allowed.any_text) answers.push_back(TextThen(calls, dialect, g));
    for (const std::string_view marker : dialect.markers) {
      answers.push_back(g.Sequence({g.Literal(marker), calls}));
    }
    if (!dialect.needs_marker) answers.push_back(calls);
  }
  return g.Choice(std::move(answers));
}

}  // namespace

Copyable<ReplyReader> ReadMarkedReply(const ReplySyntax& syntax) {
  return MarkedReplyReader(syntax);
}

Rule MarkedReplyRule(const ReplySyntax& syntax, const AllowedReplies& allowed, JsonGrammar& json) {
  Grammar& g = json.grammar();
  const Rule answer = AnswerOf(allowed, *syntax.dialect, json);
  const Rule after_thoughts = g.Sequence({g.Repeat(g.OneOf("\n "), 0, 2), answer});
  const Rule thoughts = g.Through({&kThinkingEnd, 1}, after_thoughts, /*may_end=*/false);
  if (syntax.thinking == ReplySyntax::Thinking::kHasBegun) return thoughts;

  const Rule start = g.Choice({answer});
  if (syntax.thinking == ReplySyntax::Thinking::kMay) {
    g.AddAlternative(start, g.Sequence({g.Literal(kThinkingStart), thoughts}));
  }
  // Many tokenizers join a space to the start of a word.
  const Rule lead = g.Choice({g.Literal(" "), g.Literal(syntax.dialect->lead)});
  return g.Sequence({g.Optional(lead), start});
}

}  // namespace weft
