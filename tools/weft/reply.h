// What `run` and `chat` share: the flags that shape a reply, and printing one.
#pragma once

#include <string>

#include "client/client.h"
#include "tools/weft/flags.h"

namespace weft {

// The flags write into `request`. --system starts its chat.
void DeclareReplyFlags(Flags& flags, v1::GenerateRequest& request);

absl::Status AddMessage(const std::string& role, const std::string& content,
                        v1::GenerateRequest& request);

// Streams the reply to standard output and its reasoning to standard error, logs its timings, and
// returns its text. A stop request cuts it short, which is no error.
absl::StatusOr<std::string> PrintReply(const Client& client, const v1::GenerateRequest& request,
                                       const std::stop_token& stop = {});

}  // namespace weft
