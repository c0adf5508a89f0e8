#include "worker/stage/mixture.h"

namespace weft {
namespace {

Matrix SharedOutputs(const BlockContext& context, const ExpertWork& work) {
  return context.step.shared_outputs.View(work.input.rows, work.input.columns);
}

}  // namespace

MixtureBlock::MixtureBlock(WeightLoader& loader, const FeedForwardSpec& spec, uint32_t* counts)
    : norm_(loader.LoadVector(spec.norm)),
      router_(loader.LoadLinear(spec.experts->router)),
      merit_biases_(loader.LoadVector(spec.experts->merit_biases)),
      rule_{.used = spec.experts->used,
            .renormalize = spec.experts->renormalize,
            .sigmoid = spec.experts->sigmoid,
            .biases = merit_biases_.data(),
            .groups = spec.experts->groups,
            .used_groups = spec.experts->used_groups,
            .scale = spec.experts->scale},
      counts_(counts) {
  if (spec.dense) shared_.emplace(loader, *spec.dense);
  if (spec.experts->shared_gate) shared_gate_ = loader.LoadMatrix(*spec.experts->shared_gate);
}

ExpertWork MixtureBlock::Route(const BlockContext& context, ConstMatrix residual) const {
  const StepActivations& step = context.step;
  const Matrix normed = step.normed.View(residual.rows, residual.columns);
  const Matrix logits =
      context.scratch.router_logits.View(residual.rows, router_.weights.shape.rows);
  const Routes routes = {step.chosen_experts.data(), step.expert_weights.data(), residual.rows,
                         rule_.used};
  context.backend.RmsNorm(residual, norm_.data(), context.norm_epsilon, normed);
  context.backend.MatMul({normed}, {{router_.Into(logits)}});
  context.backend.Route(logits, rule_, routes, counts_);
  return {.input = normed,
          .routes = routes,
          .outputs = step.expert_outputs.View(routes.choices(), residual.columns)};
}

void MixtureBlock::RunSharedExpert(const BlockContext& context, const ExpertWork& work) const {
  if (shared_) {
    context.backend.MatMul({shared_->Inner(context, {work.input})},
                           {{shared_->down.Into(SharedOutputs(context, work))}});
  }
  if (shared_gate_) {
    const Matrix gates = context.step.shared_gates.View(work.input.rows, 1);
    context.backend.MatMul({work.input}, {{Product{&*shared_gate_, gates}}});
  }
}

void MixtureBlock::Mix(const BlockContext& context, const ExpertWork& work, Matrix residual) const {
  Mixture mixture = {.routes = work.routes, .outputs = work.outputs, .scale = context.block_scale};
  if (shared_) mixture.shared = SharedOutputs(context, work);
  if (shared_gate_) mixture.shared_gates = context.step.shared_gates.data();
  context.backend.MixExperts(mixture, residual);
}

}  // namespace weft
