#include "worker/stage/blocks.h"

namespace weft {

ProductInput BlockContext::Norm(ConstMatrix residual, const DeviceVector& weight) const {
  return {residual, weight.data(), norm_epsilon, step.normed.View(residual.rows, residual.columns)};
}

Product BlockContext::Onto(const Linear& linear, Matrix residual) const {
  Product product = linear.Onto(residual);
  product.scale = block_scale;
  return product;
}

AttentionBlock::AttentionBlock(WeightLoader& loader, const AttentionSpec& spec, int pages)
    : norm_(loader.LoadVector(spec.norm)),
      query_(loader.LoadLinear(spec.query)),
      key_(loader.LoadLinear(spec.key)),
      value_(loader.LoadLinear(spec.value)),
      output_(loader.LoadLinear(spec.output)),
      query_norm_(loader, spec.query_norm),
      key_norm_(loader, spec.key_norm),
      scores_{.scale = spec.score_scale},
      cache_{.kv_heads = spec.kv_heads, .head_size = spec.head_size, .type = spec.kv_type},
      cache_memory_(loader.Allocate(pages * cache_.page_bytes())) {
  cache_.data = cache_memory_.get();
}

void AttentionBlock::HeadNorm::Run(const BlockContext& context, Matrix heads) const {
  if (length_ == 0) return;
  const Matrix each = heads.Reshaped(length_);
  context.backend.RmsNorm(each, weight_.data(), context.norm_epsilon, each);
}

void AttentionBlock::Run(const BlockContext& context, Matrix residual) const {
  Backend& backend = context.backend;
  const Matrix queries = context.scratch.queries.View(residual.rows, query_.weights.shape.rows);
  const Matrix keys = context.scratch.keys.View(residual.rows, key_.weights.shape.rows);
  const Matrix values = context.scratch.values.View(residual.rows, value_.weights.shape.rows);
  const Matrix mixed = context.scratch.mixed.View(residual.rows, queries.columns);

  backend.MatMul(context.Norm(residual, norm_),
                 {{query_.Into(queries), key_.Into(keys), value_.Into(values)}});
  query_norm_.Run(context, queries);
  key_norm_.Run(context, keys);
  backend.RopeAndStore(context.rope, queries, keys, values, cache_);
  backend.Attention(queries, cache_, scores_, mixed);
  backend.MatMul({mixed}, {{context.Onto(output_, residual)}});
}

GatedUnit::GatedUnit(WeightLoader& loader, const GatedSpec& spec)
    : gate(loader.LoadMatrix(spec.gate)),
      up(loader.LoadMatrix(spec.up)),
      down(loader.LoadLinear(spec.down)) {}

void GatedUnit::Run(const BlockContext& context, const ProductInput& input,
                    const Product& output) const {
  const Matrix inner = context.scratch.inner.View(input.rows.rows, up.shape.rows);
  context.backend.GatedMatMul(input, gate, up, inner);
  context.backend.MatMul({inner}, {&output, 1});
}

FeedForwardBlock::FeedForwardBlock(WeightLoader& loader, const FeedForwardSpec& spec)
    : norm_(loader.LoadVector(spec.norm)), unit_(loader, *spec.dense) {}

void FeedForwardBlock::Run(const BlockContext& context, Matrix residual) const {
  unit_.Run(context, context.Norm(residual, norm_), context.Onto(unit_.down, residual));
}

}  // namespace weft
