#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/chat/dialect.h"
#include "coordinator/text/chat_format.h"
#include "weft/v1/inference.pb.h"

namespace weft {

inline bool OffersTools(const v1::Chat& chat) {
  return !chat.tools().empty() &&
         (chat.tool_choice() != v1::Chat::TOOL_CHOICE_NONE || !chat.required_tool().empty());
}

inline bool RequiresCall(const v1::Chat& chat) {
  return chat.tool_choice() == v1::Chat::TOOL_CHOICE_REQUIRED || !chat.required_tool().empty();
}

// Checks a chat, and puts it in the shape that the dialect's templates read.
absl::StatusOr<Chat> ForTemplate(const v1::Chat& chat, const Dialect& dialect);

// The rest is for dialects.

// Templates want the arguments as an object. Those that a model got wrong stay as they are, so that
// the conversation can go on.
ClientJson FunctionOf(const v1::ToolCall& call);

std::string& ContentOf(ClientJson& message);

// The first message, which is a new one with `content` unless that was a system message.
ClientJson& SystemMessageOf(ClientJson& messages, std::string_view content);

// Makes `text` follow the message's content, and keep its marks. At most once for a message.
void AddToContent(const MarkedText& text, ClientJson& message);

}  // namespace weft
