#include "worker/stage/blocks.h"

namespace weft {

ProductInput BlockContext::Norm(ConstMatrix residual, const DeviceVector& weight) const {
  return {residual, weight.data(), norm_epsilon, step.normed.View(residual.rows, residual.columns)};
}

void BlockContext::NormInPlace(Matrix rows, const DeviceVector& weight) const {
  backend.RmsNorm(rows, weight.data(), norm_epsilon, rows);
}

void BlockContext::AddOutput(ConstMatrix input, const Linear& linear, const DeviceVector& post_norm,
                             Matrix residual) const {
  if (post_norm.data() == nullptr) {
    Product product = linear.Onto(residual);
    product.scale = block_scale;
    return backend.MatMul({input}, {&product, 1});
  }
  const Matrix output = step.normed.View(residual.rows, residual.columns);
  backend.MatMul({input}, {{linear.Into(output)}});
  NormInPlace(output, post_norm);
  backend.Apply(Elementwise::kAdd, output, block_scale, residual);
}

GatedUnit::GatedUnit(WeightLoader& loader, const GatedSpec& spec)
    : gate(loader.LoadMatrix(spec.gate)),
      up(loader.LoadMatrix(spec.up)),
      down(loader.LoadLinear(spec.down)),
      activation(spec.activation) {}

ConstMatrix GatedUnit::Inner(const BlockContext& context, const ProductInput& input) const {
  const Matrix inner = context.scratch.inner.View(input.rows.rows, up.shape.rows);
  context.backend.GatedMatMul(input, gate, up, activation, inner);
  return inner;
}

FeedForwardBlock::FeedForwardBlock(WeightLoader& loader, const FeedForwardSpec& spec)
    : norm_(loader.LoadVector(spec.norm)),
      unit_(loader, *spec.dense),
      post_norm_(loader.LoadVector(spec.post_norm)) {}

void FeedForwardBlock::Run(const BlockContext& context, Matrix residual) const {
  context.AddOutput(unit_.Inner(context, context.Norm(residual, norm_)), unit_.down, post_norm_,
                    residual);
}

}  // namespace weft
