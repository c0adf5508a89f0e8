// The half of a layer in which tokens affect each other, through the layer's cache.
#pragma once

#include <memory>

#include "model/footprint.h"
#include "worker/stage/blocks.h"

namespace weft {

// Hands out a mixer's activations, each with a row for every token. MeasureActivations counts them.
class MixerScratch {
 public:
  MixerScratch(const SegmentActivations& scratch, int64_t rows)
      : next_(scratch.mixer.data()), end_(next_ + scratch.mixer_floats), rows_(rows) {}

  Matrix Take(int64_t columns);
  Product For(const Weights& weights) { return {&weights, Take(weights.shape.rows)}; }
  Product For(const Linear& linear) { return linear.Into(Take(linear.weights.shape.rows)); }

 private:
  float* next_;
  float* end_;
  int64_t rows_;
};

// One kind of MixerSpec::core.
class MixerCore {
 public:
  virtual ~MixerCore() = default;

  virtual ConstMatrix Run(const BlockContext& context, const ProductInput& input,
                          MixerScratch& scratch) const = 0;
};

std::unique_ptr<MixerCore> LoadCore(WeightLoader& loader, const AttentionSpec& spec,
                                    const ModelSpec& model, const StepLimits& limits);
std::unique_ptr<MixerCore> LoadCore(WeightLoader& loader, const LatentAttentionSpec& spec,
                                    const ModelSpec& model, const StepLimits& limits);
std::unique_ptr<MixerCore> LoadCore(WeightLoader& loader, const DeltaNetSpec& spec,
                                    const ModelSpec& model, const StepLimits& limits);

class MixerBlock {
 public:
  MixerBlock(WeightLoader& loader, const MixerSpec& spec, const ModelSpec& model,
             const StepLimits& limits);

  void Run(const BlockContext& context, Matrix residual) const;

 private:
  DeviceVector norm_;
  std::unique_ptr<MixerCore> core_;
  Linear output_;
  DeviceVector post_norm_;
};

}  // namespace weft
