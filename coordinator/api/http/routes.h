#pragma once

#include "coordinator/api/context.h"
#include "coordinator/api/http/background.h"
#include "coordinator/api/http/exchange.h"

namespace weft::http {

// OpenAI's API, the probes, the metrics and the status page. docs/serving.md lists them.
Handlers MakeRoutes(const ApiContext& api, Background& background);

}  // namespace weft::http
