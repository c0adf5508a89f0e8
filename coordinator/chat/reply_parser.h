#pragma once

#include <cstdint>
#include <string_view>

#include "coordinator/chat/readers.h"
#include "coordinator/chat/reply_syntax.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// Sorts one choice's text into reasoning, text and calls, with its dialect's reader. That reads
// byte by byte and takes nothing back, so a stream adds up to the whole reply however it is
// divided. A copy goes on independently; the syntax must outlive them all.
class ReplyParser {
 public:
  // The calls' ids are made from `seed`.
  ReplyParser(const ReplySyntax& syntax, uint64_t seed);

  // Both add to `part`. The text is whole characters.
  void Push(std::string_view text, v1::Choice& part);
  void Finish(v1::Choice& part);

  // Whether it has made a call, and is not in the middle of one.
  bool has_called() const { return !reply_.calls.empty() && !reply_.is_in_call; }
  // It has made the only call that it may, and reads no more.
  bool done() const { return syntax_->ends_after_a_call && has_called(); }

 private:
  void Report(v1::Choice& part);

  const ReplySyntax* syntax_;
  uint64_t seed_;
  Copyable<ReplyReader> reader_;
  ReplySoFar reply_;
  uint32_t announced_calls_ = 0;
};

}  // namespace weft
