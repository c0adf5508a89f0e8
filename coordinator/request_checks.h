#pragma once

#include "absl/status/status.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// Whether a request's settings are in range and go together. It needs no model.
absl::Status CheckSettings(const v1::GenerateRequest& request);

}  // namespace weft
