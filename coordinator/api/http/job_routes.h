#pragma once

#include "coordinator/api/context.h"
#include "coordinator/api/http/background.h"
#include "coordinator/api/http/router.h"

namespace weft::http {

// /v1/files and /v1/batches. With no `jobs`, they say why there are none.
void AddJobRoutes(jobs::Jobs* jobs, Background& background, Router& router);

bool IsUpload(const Request& request);

}  // namespace weft::http
