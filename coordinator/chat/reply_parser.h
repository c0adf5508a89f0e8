#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "coordinator/chat/call_reader.h"
#include "coordinator/chat/passage.h"
#include "coordinator/chat/reply_syntax.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// Sorts one choice's text into reasoning, text and calls. It reads byte by byte and takes nothing
// back, so a stream adds up to the whole reply however it is divided. Whatever looked like a call
// and is not becomes text. A copy goes on independently; the syntax must outlive them all.
class ReplyParser {
 public:
  // The calls' ids are made from `seed`.
  ReplyParser(const ReplySyntax& syntax, uint64_t seed);

  // Both add to `part`. The text is whole characters.
  void Push(std::string_view text, v1::Choice& part);
  void Finish(v1::Choice& part);

  // Whether it has made a call, and is not in the middle of one.
  bool has_called() const { return calls_ > 0 && !call_.is_announced; }
  // It has made the only call that it may, and reads no more.
  bool done() const { return state_ == State::kDone; }

 private:
  enum class State { kOpening, kReasoning, kText, kCall, kDone };

  struct Call : CallSoFar {
    bool is_marked = false;
    bool is_announced = false;
    std::string source;  // Until it is.
    std::variant<std::monostate, JsonCallReader, TaggedCallReader> reader;
  };

  void Push(char byte, v1::Choice& part);
  void PushOpening(char byte, v1::Choice& part);
  void PushText(char byte, v1::Choice& part);
  void PushCall(char byte, v1::Choice& part);
  CallProgress ReadCall(char byte);
  void ReportCall(v1::Choice& part);
  void BeginReasoning();
  void BeginText(bool trims_start);
  void BeginCall(bool is_marked);

  const ReplySyntax* syntax_;
  uint64_t seed_;
  State state_ = State::kOpening;
  std::string opening_;
  Passage passage_{{}, false};
  bool has_text_ = false;
  Call call_;
  uint32_t calls_ = 0;
};

}  // namespace weft
