#include "worker/stage/mixer.h"

#include "base/status.h"
#include "base/units.h"

namespace weft {

Matrix MixerScratch::Take(int64_t columns) {
  const int64_t floats = rows_ * RoundUp(columns, kMixerColumnPadding);
  WEFT_CHECK(floats <= end_ - next_);
  return {std::exchange(next_, next_ + floats), rows_, columns};
}

MixerBlock::MixerBlock(WeightLoader& loader, const MixerSpec& spec, const ModelSpec& model,
                       const StepLimits& limits)
    : norm_(loader.LoadVector(spec.norm)),
      core_(std::visit([&](const auto& core) { return LoadCore(loader, core, model, limits); },
                       spec.core)),
      output_(loader.LoadLinear(spec.output)),
      post_norm_(loader.LoadVector(spec.post_norm)) {}

void MixerBlock::Run(const BlockContext& context, Matrix residual) const {
  MixerScratch scratch(context.scratch, residual.rows);
  context.AddOutput(core_->Run(context, context.Norm(residual, norm_), scratch), output_,
                    post_norm_, residual);
}

}  // namespace weft
