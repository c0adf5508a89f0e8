// The one path from a request to its reply, whatever the transport.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "coordinator/engine.h"
#include "coordinator/served_model.h"
#include "weft/v1/inference.pb.h"

namespace weft {

struct Caller {
  // Takes the next part of the reply. It may block.
  std::function<void(v1::GenerateResponse)> send;
  // Whether the caller has gone, or its deadline has passed.
  std::function<bool()> gone;
};

// Runs on the calling thread until the reply is complete. However it ends, the request's work
// stops.
absl::Status Generate(const ServedModel& model, Engine& engine, const v1::GenerateRequest& request,
                      const Caller& caller);

}  // namespace weft
