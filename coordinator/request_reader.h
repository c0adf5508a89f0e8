#pragma once

#include "absl/status/statusor.h"
#include "coordinator/reply/reply_spec.h"
#include "coordinator/schedule/request.h"
#include "coordinator/served_model.h"
#include "weft/v1/inference.pb.h"

namespace weft {

struct Work {
  Request request;
  ReplySpec reply;  // It refers to the model.
};

// Checks a client's request, fills in its defaults, and turns its prompt into tokens and its
// schemas into a constraint.
absl::StatusOr<Work> ReadRequest(const ServedModel& model, const v1::GenerateRequest& request);

}  // namespace weft
