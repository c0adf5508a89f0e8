#pragma once

#include <cstdint>
#include <optional>

#include "worker/experts/work.h"
#include "worker/stage/blocks.h"

namespace weft {

// What a layer's owner does in a mixture of experts: all but the routed experts themselves, which
// may be computed anywhere between Route and Mix. Rows do not affect each other.
class MixtureBlock {
 public:
  // `counts` is in the back end's memory, with an entry for each expert.
  MixtureBlock(WeightLoader& loader, const FeedForwardSpec& spec, uint32_t* counts);

  // It norms the rows once, so that the router and every expert read the same bits.
  ExpertWork Route(const BlockContext& context, ConstMatrix residual) const;
  void RunSharedExpert(const BlockContext& context, const ExpertWork& work) const;
  void Mix(const BlockContext& context, const ExpertWork& work, Matrix residual) const;

 private:
  DeviceVector norm_;
  Linear router_;
  DeviceVector merit_biases_;
  RoutingRule rule_;
  uint32_t* counts_;
  std::optional<GatedUnit> shared_;
  std::optional<Weights> shared_gate_;
};

}  // namespace weft
