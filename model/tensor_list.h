// The tensors of a part of a model, for those who count, fetch or test them and need not know their
// roles.
#pragma once

#include <vector>

#include "model/spec.h"

namespace weft {

// It points into the parts that it was made from.
class TensorList {
 public:
  // A feed-forward block's are those that its layer's owner holds: not its routed experts'.
  template <typename... Parts>
  explicit TensorList(const Parts&... parts) {
    (Add(parts), ...);
  }

  std::vector<const TensorSpec*> matrices;  // Multiplied by, in their own types.
  std::vector<const TensorSpec*> vectors;   // Held as f32, whatever their shapes and types.

 private:
  void Add(const LinearSpec& linear);
  void Add(const AttentionSpec& attention);
  void Add(const LatentAttentionSpec& attention);
  void Add(const DeltaNetSpec& delta_net);
  void Add(const MixerSpec& mixer);
  void Add(const GatedSpec& gated);
  void Add(const FeedForwardSpec& feed_forward);
  void Add(const HeadSpec& head);
};

}  // namespace weft
