// OpenAI's batches as a translation to and from weft.v1's jobs.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/text/json.h"
#include "weft/v1/jobs.pb.h"

namespace weft::openai {

struct BatchRequest {
  std::string input_file;
  v1::JobSettings settings;
};

absl::StatusOr<BatchRequest> ReadBatchRequest(std::string_view json);

ClientJson BatchJson(const v1::Job& job);

// A page of objects that have ids.
ClientJson ListJson(ClientJson objects, bool has_more);

}  // namespace weft::openai
