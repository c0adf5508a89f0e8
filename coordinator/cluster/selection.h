// Which of the workers that have joined get a share.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/cluster/membership.h"
#include "coordinator/cluster/succession.h"
#include "coordinator/placement/placement.h"

namespace weft {

struct Selection {
  std::vector<const Member*> members;  // One for each of the shards, expert workers too.
  Placement placement;
};

// What a cluster tries to keep: what it had when it first served, and its latest placement.
struct Promise {
  int64_t workers = 0;
  int64_t context_tokens = 0;
  std::vector<Holding> holdings;
};

// For the first start: every worker but the spares, in this order unless another is faster, or
// else the reason why not.
absl::StatusOr<Selection> SelectAll(const ModelSpec& spec,
                                    const std::vector<const Member*>& members,
                                    const PlacementOptions& options, const LinkSpeeds& links);

// For later ones, when some service is better than none. Spares make up for missing workers and
// missing memory, and a worker is left out if its share would cost context or not fit at all. If
// the promised context cannot be had, this is the selection that comes closest.
absl::StatusOr<Selection> SelectBest(const ModelSpec& spec,
                                     const std::vector<const Member*>& members,
                                     const PlacementOptions& options, const LinkSpeeds& links,
                                     const Promise& promise);

}  // namespace weft
