#include "coordinator/chat/reply_parser.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "coordinator/chat/marked_reply.h"
#include "fmt/core.h"

namespace weft {

ReplyParser::ReplyParser(const ReplySyntax& syntax, uint64_t seed)
    : syntax_(&syntax),
      seed_(seed),
      reader_(syntax.dialect->read_reply != nullptr ? syntax.dialect->read_reply(syntax)
                                                    : ReadMarkedReply(syntax)) {}

void ReplyParser::Push(std::string_view text, v1::Choice& part) {
  for (size_t i = 0; i < text.size() && !done(); ++i) reader_->Push(text[i], reply_);
  Report(part);
}

void ReplyParser::Finish(v1::Choice& part) {
  if (!done()) reader_->Finish(reply_);
  Report(part);
}

void ReplyParser::Report(v1::Choice& part) {
  part.mutable_reasoning()->append(std::exchange(reply_.reasoning, ""));
  part.mutable_text()->append(std::exchange(reply_.text, ""));
  auto& calls = *part.mutable_tool_calls();
  for (uint32_t i = std::max(announced_calls_, 1U) - 1; i < reply_.calls.size(); ++i) {
    CallSoFar& call = reply_.calls[i];
    const bool is_new = i == announced_calls_;
    if (!is_new && call.arguments.empty()) continue;
    if (calls.empty() || calls.rbegin()->index() != i) calls.Add()->set_index(i);
    v1::ToolCall& reported = *calls.rbegin();
    reported.mutable_arguments()->append(std::exchange(call.arguments, ""));
    if (!is_new) continue;
    ++announced_calls_;
    reported.set_id(fmt::format(
        "call_{:016x}", XXH3_64bits_withSeed(&announced_calls_, sizeof announced_calls_, seed_)));
    reported.set_name(*call.name);
  }
}

}  // namespace weft
