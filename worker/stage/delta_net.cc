// The mixer that keeps a recurrent state.
#include "worker/stage/mixer.h"

namespace weft {
namespace {

class DeltaNetCore final : public MixerCore {
 public:
  DeltaNetCore(WeightLoader& loader, const DeltaNetSpec& spec, int states)
      : shape_(spec.shape),
        query_(loader.LoadMatrix(spec.query)),
        key_(loader.LoadMatrix(spec.key)),
        value_(loader.LoadMatrix(spec.value)),
        gate_(loader.LoadMatrix(spec.gate)),
        strength_(loader.LoadMatrix(spec.strength)),
        interval_(loader.LoadMatrix(spec.interval)),
        convolution_(loader.LoadVector(spec.convolution)),
        interval_biases_(loader.LoadVector(spec.interval_biases)),
        decay_rates_(loader.LoadVector(spec.decay_rates)),
        head_norm_(loader.LoadVector(spec.head_norm)),
        states_(loader.Allocate(states * shape_.state_bytes())) {}

  ConstMatrix Run(const BlockContext& context, const ProductInput& input,
                  MixerScratch& scratch) const override {
    const Product products[] = {scratch.For(query_),    scratch.For(key_),
                                scratch.For(value_),    scratch.For(gate_),
                                scratch.For(strength_), scratch.For(interval_)};
    const auto& [queries, keys, values, gates, strengths, intervals] = products;
    const Matrix mixed = scratch.Take(values.output.columns);
    context.backend.MatMul(input, products);
    context.backend.RunDeltaNet(
        {shape_, convolution_.data(), interval_biases_.data(), decay_rates_.data(),
         context.norm_epsilon, states_.get()},
        {queries.output, keys.output, values.output, strengths.output, intervals.output}, mixed);
    context.NormInPlace(mixed.Reshaped(shape_.head_size), head_norm_);
    context.backend.Apply(Elementwise::kSiluGate, gates.output, 1, mixed);
    return mixed;
  }

 private:
  DeltaNetShape shape_;
  Weights query_;
  Weights key_;
  Weights value_;
  Weights gate_;
  Weights strength_;
  Weights interval_;
  DeviceVector convolution_;
  DeviceVector interval_biases_;
  DeviceVector decay_rates_;
  DeviceVector head_norm_;
  Buffer states_;
};

}  // namespace

std::unique_ptr<MixerCore> LoadCore(WeightLoader& loader, const DeltaNetSpec& spec,
                                    const ModelSpec&, const StepLimits& limits) {
  return std::make_unique<DeltaNetCore>(loader, spec, limits.trail.pages);
}

}  // namespace weft
