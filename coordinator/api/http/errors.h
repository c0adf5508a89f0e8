#pragma once

#include <utility>

#include "coordinator/api/http/exchange.h"
#include "coordinator/api/openai/response.h"

namespace weft::http {

// Every error has OpenAI's shape.
inline void RefuseWith(Exchange& exchange, const absl::Status& error, Head head) {
  if (head.status == 429 || head.status == 503) head.fields.emplace_back("Retry-After", "1");
  if (head.status == 401) head.fields.emplace_back("WWW-Authenticate", "Bearer");
  // The same request would fail again, and may cost more workers.
  if (head.status == 500) head.fields.emplace_back("X-Should-Retry", "false");
  std::string body = openai::ErrorJson(error, head.status);
  exchange.Respond(std::move(head), std::move(body));
}

inline void Refuse(Exchange& exchange, const absl::Status& error) {
  RefuseWith(exchange, error, {.status = openai::HttpStatusOf(error)});
}

}  // namespace weft::http
