// OpenAI's API as a translation to and from weft.v1's messages. It knows nothing of HTTP.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/text/json.h"
#include "weft/v1/inference.pb.h"

namespace weft::openai {

enum class Endpoint { kChat, kCompletions };

constexpr std::string_view PathOf(Endpoint endpoint) {
  return endpoint == Endpoint::kChat ? "/v1/chat/completions" : "/v1/completions";
}

struct Completion {
  std::vector<v1::GenerateRequest> requests;  // One for each prompt, and otherwise alike.
  bool streams = false;
  bool streams_usage = false;
};

// A field that would change the reply and cannot be honoured is refused by name.
absl::StatusOr<Completion> ReadCompletion(Endpoint endpoint, std::string_view json);
absl::StatusOr<Completion> ReadCompletionFrom(Endpoint endpoint, const ClientJson& root);

}  // namespace weft::openai
