#pragma once

#include "coordinator/access.h"
#include "coordinator/engine.h"
#include "coordinator/gate.h"
#include "coordinator/generator.h"
#include "coordinator/metrics.h"
#include "coordinator/served_model.h"

namespace weft {

// What the gRPC and HTTP adapters translate calls for. All of it outlives them.
struct ApiContext {
  const ServedModel& model;
  Engine& engine;
  Gate& gate;
  Generator& generator;
  Metrics& metrics;
  const Access& access;  // Of this adapter's port.
};

}  // namespace weft
