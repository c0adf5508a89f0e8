// Replies of the usual shape: thoughts in <think> tags, text, and calls after a marker.
#pragma once

#include "coordinator/chat/reply_grammar.h"
#include "coordinator/chat/reply_syntax.h"

namespace weft {

// Whatever looked like a call and is not becomes text.
Copyable<ReplyReader> ReadMarkedReply(const ReplySyntax& syntax);

grammar::Rule MarkedReplyRule(const ReplySyntax& syntax, const AllowedReplies& allowed,
                              grammar::JsonGrammar& json);

}  // namespace weft
