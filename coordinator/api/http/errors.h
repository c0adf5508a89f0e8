#pragma once

#include <utility>

#include "coordinator/api/http/exchange.h"
#include "coordinator/api/openai/response.h"

namespace weft::http {

// Every error has OpenAI's shape.
inline void RefuseWith(Exchange& exchange, const absl::Status& error, Head head) {
  if (head.status == 429 || head.status == 503) head.fields.emplace_back("Retry-After", "1");
  std::string body = openai::ErrorJson(error, head.status);
  exchange.Respond(std::move(head), std::move(body));
}

inline void Refuse(Exchange& exchange, const absl::Status& error) {
  RefuseWith(exchange, error, {.status = openai::HttpStatusOf(error)});
}

}  // namespace weft::http
