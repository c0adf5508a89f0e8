#pragma once

#include "base/task_queue.h"
#include "coordinator/api/context.h"
#include "coordinator/api/http/exchange.h"

namespace weft::http {

// OpenAI's API, the probes, the metrics and the status page. docs/serving.md lists them.
Handlers MakeRoutes(const ApiContext& api, TaskQueue& background);

}  // namespace weft::http
