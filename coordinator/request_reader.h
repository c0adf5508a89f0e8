#pragma once

#include "absl/status/statusor.h"
#include "coordinator/schedule/request.h"
#include "coordinator/served_model.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// Checks a client's request, fills in its defaults and turns its prompt into tokens.
absl::StatusOr<Request> ReadRequest(const ServedModel& model, const v1::GenerateRequest& request);

}  // namespace weft
