#include "coordinator/chat/reply_parser.h"

#include <xxhash.h>

#include <utility>

#include "fmt/core.h"

namespace weft {

ReplyParser::ReplyParser(const ReplySyntax& syntax, uint64_t seed) : syntax_(&syntax), seed_(seed) {
  if (syntax.thinking == ReplySyntax::Thinking::kHasBegun) BeginReasoning();
  if (syntax.thinking == ReplySyntax::Thinking::kNever) BeginText(/*trims_start=*/false);
}

void ReplyParser::Push(std::string_view text, v1::Choice& part) {
  for (const char byte : text) Push(byte, part);
  ReportCall(part);
}

void ReplyParser::Finish(v1::Choice& part) {
  if (state_ == State::kOpening) part.mutable_text()->append(opening_);
  if (state_ == State::kReasoning) part.mutable_reasoning()->append(passage_.held());
  if (state_ == State::kText && (calls_ == 0 || !passage_.is_blank())) {
    part.mutable_text()->append(passage_.held());
  }
  if (auto* tagged = std::get_if<TaggedCallReader>(&call_.reader)) tagged->Finish(call_);
  ReportCall(part);
  part.mutable_text()->append(call_.source);
}

void ReplyParser::Push(char byte, v1::Choice& part) {
  switch (state_) {
    case State::kOpening:
      return PushOpening(byte, part);
    case State::kReasoning:
      if (passage_.Push(byte, *part.mutable_reasoning())) BeginText(/*trims_start=*/true);
      return;
    case State::kText:
      return PushText(byte, part);
    case State::kCall:
      return PushCall(byte, part);
    case State::kDone:
      return;
  }
}

void ReplyParser::PushOpening(char byte, v1::Choice& part) {
  constexpr size_t kMostSpace = 64;
  opening_ += byte;
  const std::string word(absl::StripLeadingAsciiWhitespace(opening_));
  if (word == kThinkingStart) return BeginReasoning();
  if (kThinkingStart.starts_with(word) && opening_.size() < kMostSpace) return;
  BeginText(/*trims_start=*/false);
  for (const char held : opening_) Push(held, part);
}

void ReplyParser::PushText(char byte, v1::Choice& part) {
  if (syntax_->calls != nullptr && passage_.is_blank()) {
    if (calls_ > 0 && (byte == ',' || byte == ';' || byte == ']')) return;
    if (byte == '{' && (calls_ > 0 || (!syntax_->calls->needs_marker && !has_text_))) {
      BeginCall(/*is_marked=*/false);
      return PushCall(byte, part);
    }
  }
  if (has_text_ && !syntax_->calls_follow_text) passage_.IgnoreMarkers();
  const bool found_marker = passage_.Push(byte, *part.mutable_text());
  has_text_ |= passage_.has_text();
  if (!found_marker) return;
  if (passage_.marker() == kCallEnd) return BeginText(!has_text_);
  BeginCall(/*is_marked=*/true);
}

void ReplyParser::PushCall(char byte, v1::Choice& part) {
  if (!call_.is_announced) call_.source += byte;
  CallProgress progress = ReadCall(byte);
  if (!call_.is_announced && call_.name) {
    // Without a marker, only a tool's name tells a call from any other JSON.
    if (call_.is_marked ? call_.name->empty() : !syntax_->tools.contains(*call_.name)) {
      progress = CallProgress::kMalformed;
    } else {
      v1::ToolCall& added = *part.add_tool_calls();
      added.set_index(calls_++);
      added.set_id(
          fmt::format("call_{:016x}", XXH3_64bits_withSeed(&calls_, sizeof calls_, seed_)));
      added.set_name(*call_.name);
      call_.is_announced = true;
      call_.source.clear();
    }
  }
  if (progress == CallProgress::kMore) return;

  ReportCall(part);
  Call ended = std::exchange(call_, {});
  if (ended.is_announced && syntax_->ends_after_a_call) {
    state_ = State::kDone;
    return;
  }
  if (!ended.is_announced) {
    ended.source.pop_back();
    part.mutable_text()->append(ended.source);
    has_text_ = true;
  }
  BeginText(!has_text_);
  if (progress == CallProgress::kMalformed || !ended.is_announced) {
    passage_.Push(byte, *part.mutable_text());
  }
}

CallProgress ReplyParser::ReadCall(char byte) {
  if (std::holds_alternative<std::monostate>(call_.reader)) {
    if (absl::ascii_isspace(byte) || byte == '[') return CallProgress::kMore;
    if (byte == '{') {
      call_.reader = JsonCallReader();
    } else {
      call_.reader = TaggedCallReader(*syntax_);
    }
  }
  if (auto* json = std::get_if<JsonCallReader>(&call_.reader)) return json->Push(byte, call_);
  return std::get<TaggedCallReader>(call_.reader).Push(byte, call_);
}

void ReplyParser::ReportCall(v1::Choice& part) {
  if (!call_.is_announced || call_.arguments.empty()) return;
  auto& calls = *part.mutable_tool_calls();
  if (calls.empty() || calls.rbegin()->index() != calls_ - 1) calls.Add()->set_index(calls_ - 1);
  calls.rbegin()->mutable_arguments()->append(std::exchange(call_.arguments, ""));
}

void ReplyParser::BeginReasoning() {
  state_ = State::kReasoning;
  passage_ = Passage({kThinkingEnd}, /*trims_start=*/true);
}

void ReplyParser::BeginText(bool trims_start) {
  std::vector<std::string_view> markers;
  if (syntax_->calls != nullptr) markers = syntax_->calls->markers;
  if (calls_ > 0) markers.push_back(kCallEnd);
  state_ = State::kText;
  passage_ = Passage(std::move(markers), trims_start);
}

void ReplyParser::BeginCall(bool is_marked) {
  state_ = State::kCall;
  call_.is_marked = is_marked;
  call_.source = passage_.held();
}

}  // namespace weft
