#pragma once

#include "coordinator/access.h"
#include "coordinator/engine.h"
#include "coordinator/gate.h"
#include "coordinator/generator.h"
#include "coordinator/metrics.h"
#include "coordinator/served_model.h"
#include "coordinator/timeline.h"

namespace weft {

namespace jobs {
class Jobs;
}

// What the gRPC and HTTP adapters translate calls for. All of it outlives them.
struct ApiContext {
  const ServedModel& model;
  Engine& engine;
  Gate& gate;
  Generator& generator;
  Metrics& metrics;
  jobs::Jobs* jobs;      // Null if there is no store.
  Timeline* timeline;    // Null without --trace.
  const Access& access;  // Of this adapter's port.
};

}  // namespace weft
