#pragma once

#include "absl/status/statusor.h"
#include "coordinator/chat/dialect.h"
#include "coordinator/text/chat_format.h"
#include "weft/v1/inference.pb.h"

namespace weft {

inline bool OffersTools(const v1::Chat& chat) {
  return !chat.tools().empty() &&
         (chat.tool_choice() != v1::Chat::TOOL_CHOICE_NONE || !chat.required_tool().empty());
}

// Checks a chat, and puts it in the shape that the dialect's templates read. The result refers to
// the dialect's markers.
absl::StatusOr<Chat> ForTemplate(const v1::Chat& chat, const Dialect& dialect);

}  // namespace weft
