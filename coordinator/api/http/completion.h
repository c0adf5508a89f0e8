#pragma once

#include <memory>
#include <string>

#include "base/task_queue.h"
#include "coordinator/api/context.h"
#include "coordinator/api/http/exchange.h"
#include "coordinator/api/openai/request.h"

namespace weft::http {

// Starts to answer a request for a completion, and returns. Large JSON is read and written on
// `background`, where it holds up no stream.
void Complete(const ApiContext& api, TaskQueue& background, openai::Endpoint endpoint,
              std::string body, const std::shared_ptr<Exchange>& exchange);

}  // namespace weft::http
