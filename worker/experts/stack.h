#pragma once

#include <vector>

#include "kernels/backend.h"
#include "model/spec.h"
#include "worker/experts/work.h"
#include "worker/weights/weight_loader.h"

namespace weft {

// Some consecutive experts of one layer, or none, on one back end.
class ExpertStack {
 public:
  ExpertStack() = default;
  // It reads only those experts' slices of the tensors.
  ExpertStack(WeightLoader& loader, const LayerSpec& layer, ExpertRange range,
              Residence residence = Residence::kDevice)
      : range_(range) {
    if (range.count == 0) return;
    const GatedSpec& stacks = layer.feed_forward.experts->stacks;
    const std::optional<ExpertBiasesSpec>& biases = layer.feed_forward.experts->biases;
    for (const ExpertRange piece : loader.Divide(stacks.gate.Slice(range), residence)) {
      const auto load = [&](const TensorSpec& stack) {
        return loader.LoadMatrix(stack.Slice(piece), residence);
      };
      ExpertWeights& weights =
          pieces_.emplace_back(ExpertWeights{piece.first, load(stacks.gate), load(stacks.up),
                                             load(stacks.down.weight), stacks.activation});
      if (!biases) continue;
      const auto load_biases = [&](const TensorSpec& all) {
        return biases_.emplace_back(loader.LoadVector(all.Cut(piece.first, piece.count))).data();
      };
      weights.gate_biases = load_biases(biases->gate);
      weights.up_biases = load_biases(biases->up);
      weights.down_biases = load_biases(biases->down);
    }
  }

  ExpertRange range() const { return range_; }

  // `inner` has room for the inner activations of every choice.
  void Run(Backend& backend, const ExpertWork& work, float* inner) const {
    for (const ExpertWeights& piece : pieces_) {
      backend.RunExperts(work.input, work.routes, piece,
                         {inner, work.routes.choices(), piece.up.shape.rows}, work.outputs);
    }
  }

 private:
  ExpertRange range_;
  std::vector<ExpertWeights> pieces_;  // One, unless the share has grown from an earlier epoch's.
  std::vector<DeviceVector> biases_;
};

}  // namespace weft
