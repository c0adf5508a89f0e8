// What blocks compute with, and the dense feed-forward one. Each adds its output to the residual.
#pragma once

#include "kernels/backend.h"
#include "model/spec.h"
#include "worker/stage/activations.h"
#include "worker/weights/weight_loader.h"

namespace weft {

// What a block computes with in one step.
struct BlockContext {
  Backend& backend;
  const SegmentActivations& scratch;
  const StepActivations& step;

  Rope rope;
  Rope window_rope;
  float norm_epsilon;
  float block_scale;

  ProductInput Norm(ConstMatrix residual, const DeviceVector& weight) const;
  void NormInPlace(Matrix rows, const DeviceVector& weight) const;
  // The product that ends a block, and its norm if that has a weight.
  void AddOutput(ConstMatrix input, const Linear& linear, const DeviceVector& post_norm,
                 Matrix residual) const;
};

// A dense feed-forward block without its norms, or a shared expert.
struct GatedUnit {
  GatedUnit(WeightLoader& loader, const GatedSpec& spec);

  // What `down` is to multiply, in the context's scratch.
  ConstMatrix Inner(const BlockContext& context, const ProductInput& input) const;

  Weights gate;
  Weights up;
  Linear down;
  Activation activation;
};

class FeedForwardBlock {
 public:
  FeedForwardBlock(WeightLoader& loader, const FeedForwardSpec& spec);

  // Rows do not affect each other here, so `residual` may be any selection of them.
  void Run(const BlockContext& context, Matrix residual) const;

 private:
  DeviceVector norm_;
  GatedUnit unit_;
  DeviceVector post_norm_;
};

}  // namespace weft
