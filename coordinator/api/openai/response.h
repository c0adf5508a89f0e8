#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/api/openai/request.h"
#include "coordinator/text/json.h"
#include "weft/v1/inference.pb.h"

namespace weft::openai {

// Writes the JSON of one completion: either whole, or chunk by chunk. Not thread-safe.
class ResponseWriter {
 public:
  ResponseWriter(const Completion& completion, std::string model);

  // From each prompt's whole reply.
  std::string Whole(std::span<const v1::GenerateResponse> replies);

  // For the next part of one prompt's reply.
  std::vector<std::string> Chunks(int prompt, const v1::GenerateResponse& part);
  std::string UsageChunk() const;

  // Of all that has been written.
  const v1::Usage& usage() const { return usage_; }

 private:
  uint32_t IndexOf(int prompt, const v1::Choice& choice) const;
  ClientJson ChoiceOf(int prompt, const v1::Choice& choice, const v1::GenerateResponse& part) const;
  ClientJson Envelope(ClientJson choices) const;
  ClientJson Usage() const;
  void Count(const v1::Usage& usage);

  bool is_chat_;
  bool streams_;
  bool streams_usage_;
  bool has_logprobs_;
  bool has_tools_;
  uint32_t choices_per_prompt_;
  std::string id_;
  int64_t created_;
  std::string model_;
  std::vector<bool> has_begun_;  // By choice, in a stream.
  v1::Usage usage_;
};

// OpenAI's name for the kind of an error follows from its HTTP status.
int HttpStatusOf(const absl::Status& error);
std::string ErrorJson(const absl::Status& error, int http_status);

}  // namespace weft::openai
