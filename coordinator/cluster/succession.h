// How a new placement follows on from the last, so that little has to be loaded.
#pragma once

#include <string>
#include <vector>

#include "coordinator/cluster/membership.h"
#include "coordinator/placement/placement.h"

namespace weft {

// What a worker, which may since have gone, had in the last placement that served.
struct Holding {
  Incarnation incarnation;
  std::string name;
  Shard shard;
};

struct Succession {
  // Survivors are in their old order, and newcomers in the places of the lost or else in between.
  // Any cut of the layers along this order leaves survivors near what they hold.
  std::vector<const Member*> members;
  // For those, in order: a plan in which no survivor gives anything up. Empty if there is none.
  std::vector<PlannedWorker> plan;
};

Succession Succeed(const std::vector<Holding>& last, std::vector<const Member*> members);

}  // namespace weft
