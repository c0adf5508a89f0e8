#pragma once

#include <vector>

#include "model/spec.h"
#include "worker/shard_options.h"
#include "worker/weights/weight_shelf.h"

namespace weft {

// All that a worker reads for a shard that has passed CheckOptions, with its own slices of the
// stacks of experts, in about the order of loading. A tied head is there twice if it also embeds
// tokens.
std::vector<TensorSpec> AssignedTensors(const ModelSpec& spec, const ShardOptions& shard);

// The same as they will be loaded, by the shard's device and by its host's CPU.
struct ShelfKeys {
  std::vector<WeightShelf::Key> device;
  std::vector<WeightShelf::Key> host;
};
ShelfKeys AssignedKeys(const ModelSpec& spec, const ShardOptions& shard);

}  // namespace weft
