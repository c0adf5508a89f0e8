#include "worker/stage/stage.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/trace.h"

namespace weft {

absl::StatusOr<std::unique_ptr<Stage>> Stage::Load(const ShardLoaders& loaders,
                                                   const ModelSpec& spec,
                                                   const ShardOptions& options) {
  WEFT_RETURN_IF_ERROR(loaders.ReserveWorkspaces(spec, options));
  std::unique_ptr<Stage> stage(new Stage(loaders, spec, options));
  WEFT_RETURN_IF_ERROR(loaders.status());
  return stage;
}

Stage::Stage(const ShardLoaders& loaders, const ModelSpec& spec, const ShardOptions& options)
    : backend_(loaders.device.backend()),
      first_layer_(options.layers.first),
      width_(spec.width),
      norm_epsilon_(spec.norm_epsilon),
      block_scale_(spec.block_scale),
      delegates_(!options.expert_workers.empty()),
      angles_(loaders.device, spec, options.limits.step_tokens),
      tally_(loaders.device, options.layers.count, MeasureActivations(spec).experts),
      experts_(loaders, spec, options),
      slots_(options.epoch, options.limits, spec.vocabulary),
      scratch_(loaders.device, MeasureActivations(spec), options.limits.step_tokens) {
  WeightLoader& loader = loaders.device;
  const StepLimits& limits = options.limits;
  // Without expert workers a step waits only for its input, which comes before any later step's.
  for (int i = 0; i < (delegates_ ? limits.open_steps : 1); ++i) {
    activations_.emplace_back(loader, MeasureActivations(spec), limits.step_tokens);
  }
  if (options.layers.first == 0) embedder_.emplace(loader, spec, limits);
  for (int i = 0; i < options.layers.count; ++i) {
    const auto& [mixer, feed_forward] = spec.layers[options.layers.first + i];
    Layer& layer = layers_.emplace_back(Layer{MixerBlock(loader, mixer, spec, limits)});
    if (feed_forward.experts) {
      layer.mixture.emplace(loader, feed_forward, tally_.CountersOf(i));
    } else {
      layer.dense.emplace(loader, feed_forward);
    }
  }
  if (options.layers.end() == spec.layer_count()) head_.emplace(loader, spec.head);
  segments_ = ListSegments();
}

std::vector<Stage::Segment> Stage::ListSegments() const {
  std::vector<Segment> segments = {embedder_ ? Segment{"embed", &Stage::Embed}
                                             : Segment{"begin", &Stage::AwaitResidual}};
  if (!delegates_ && !experts_.uses_cpu()) segments.push_back({"replay", &Stage::ReplayLayers});
  for (int i = 0; i < std::ssize(layers_); ++i) {
    segments.push_back({"attention", &Stage::Attend, i});
    if (layers_[i].dense) {
      segments.push_back({"feed-forward", &Stage::FeedForward, i});
    } else {
      segments.push_back({"route", &Stage::Route, i});
      segments.push_back({"experts", &Stage::RunOwnExperts, i});
      segments.push_back({"mix", &Stage::Mix, i});
    }
  }
  segments.push_back(head_ ? Segment{"head", &Stage::RunHead}
                           : Segment{"end", &Stage::SendResidual});
  return segments;
}

absl::Status Stage::Begin(internal::StepPlan plan) {
  WEFT_CHECK(has_room());
  WEFT_RETURN_IF_ERROR(CheckSlotsAreFree(plan));
  WEFT_ASSIGN_OR_RETURN(const std::vector<SequenceRows> batch, slots_.Apply(plan));
  const StepActivations& memory = activations_[plan.step() % activations_.size()];
  const Step& step = open_.emplace_back(std::move(plan), batch, slots_, memory, width_);
  if (embedder_ && !head_ && !step.feedback.slots.empty()) embedder_->Expect(step.feedback);
  angles_.Upload(backend_, step.batch, memory.angles.data());
  return absl::OkStatus();
}

// An open step has yet to use its slots' samplers.
absl::Status Stage::CheckSlotsAreFree(const internal::StepPlan& plan) const {
  for (const internal::SequenceStep& sequence : plan.sequences()) {
    if (!sequence.has_setup()) continue;
    for (const Step& step : open_) {
      if (std::ranges::count(step.plan.sequences(), sequence.slot(),
                             &internal::SequenceStep::slot) > 0) {
        return FailedPrecondition("step {} sets up slot {}, which step {} is still using",
                                  plan.step(), sequence.slot(), step.number());
      }
    }
  }
  return absl::OkStatus();
}

bool Stage::IsHeldUp(uint64_t step) const {
  const uint64_t oldest = open_.front().number();
  if (step == oldest) return false;
  const Step& later = open_[step - oldest];
  return later.sampled_in_step >= oldest ||
         later.next_segment >= open_[step - oldest - 1].next_segment;
}

absl::StatusOr<Stage::Yield> Stage::Resume(uint64_t step) {
  WEFT_CHECK(!IsHeldUp(step));
  Step& resumed = open_[step - open_.front().number()];
  const Segment& segment = segments_[resumed.next_segment++];
  const Traced traced(segment.name, step,
                      segment.layer ? std::optional(first_layer_ + *segment.layer) : std::nullopt);
  absl::StatusOr<Yield> yield = (this->*segment.run)(resumed, segment.layer.value_or(0));
  if (resumed.next_segment == segments_.size()) open_.pop_front();
  return yield;
}

absl::StatusOr<Stage::Yield> Stage::Embed(Step& step, int) {
  WEFT_ASSIGN_OR_RETURN(std::optional<Parcel> feedback, embedder_->NextFeedback(step, slots_));
  if (feedback) {
    --step.next_segment;
    return Receive{*std::move(feedback)};
  }
  WEFT_RETURN_IF_ERROR(embedder_->Run(step, slots_));
  return Pause{};
}

absl::StatusOr<Stage::Yield> Stage::AwaitResidual(Step& step, int) {
  return Receive{ResidualParcel(step)};
}

absl::StatusOr<Stage::Yield> Stage::ReplayLayers(Step& step, int) {
  SwitchTo(step);
  if (!backend_.CanReplay()) return Pause{};
  const size_t last = segments_.size() - 1;
  step.replaying = true;
  backend_.Replay([&] {
    for (size_t i = step.next_segment; i < last; ++i) {
      WEFT_CHECK((this->*segments_[i].run)(step, *segments_[i].layer).ok());
    }
  });
  pages_read_ += backend_.PagesRead();
  step.next_segment = last;
  if (head_) KeepOutputRows(step);
  return Pause{};
}

absl::StatusOr<Stage::Yield> Stage::Attend(Step& step, int layer) {
  SwitchTo(step);
  layers_[layer].mixer.Run(Context(step), step.residual);
  const bool is_last = layer + 1 == std::ssize(layers_);
  if (is_last && !step.replaying) pages_read_ += backend_.PagesRead();
  // After the model's last attention, no row matters unless it is an output. A recording has to
  // keep them all, since it will be replayed for other outputs.
  if (head_ && is_last && !step.replaying) KeepOutputRows(step);
  if (step.residual.rows == 0) step.next_segment = segments_.size() - 1;
  return Pause{};
}

absl::StatusOr<Stage::Yield> Stage::FeedForward(Step& step, int layer) {
  layers_[layer].dense->Run(Context(step), step.residual);
  return Pause{};
}

absl::StatusOr<Stage::Yield> Stage::Route(Step& step, int layer) {
  ExpertWork& work = step.experts = layers_[layer].mixture->Route(Context(step), step.residual);
  work.step = step.number();
  work.layer = layer;
  if (!delegates_ && !experts_.UsesCpu(layer)) return Pause{};
  step.chosen.resize(work.routes.choices());
  work.chosen = step.chosen;
  WEFT_RETURN_IF_ERROR(
      backend_.Download(work.routes.experts, std::as_writable_bytes(std::span(step.chosen))));
  return delegates_ ? Yield(Delegate{work}) : Pause{};
}

absl::StatusOr<Stage::Yield> Stage::RunOwnExperts(Step& step, int layer) {
  WEFT_RETURN_IF_ERROR(experts_.Run(
      step.experts, [&] { layers_[layer].mixture->RunSharedExpert(Context(step), step.experts); }));
  return delegates_ ? Yield(AwaitExperts{}) : Pause{};
}

absl::StatusOr<Stage::Yield> Stage::Mix(Step& step, int layer) {
  layers_[layer].mixture->Mix(Context(step), step.experts, step.residual);
  return Pause{};
}

absl::StatusOr<Stage::Yield> Stage::SendResidual(Step& step, int) {
  return Done{ResidualParcel(step)};
}

absl::StatusOr<Stage::Yield> Stage::RunHead(Step& step, int) {
  Done done;
  WEFT_ASSIGN_OR_RETURN(done.result, head_->Run(Context(step), step.residual, step.plan, slots_));
  if (embedder_ || step.feedback.slots.empty()) return done;
  sampled_ = std::move(step.feedback);
  for (const uint32_t slot : sampled_.slots) sampled_.tokens.push_back(slots_[slot].sampled);
  done.onward = sampled_.AsParcel();
  return done;
}

void Stage::SwitchTo(const Step& step) {
  if (std::exchange(batch_step_, step.number()) == step.number()) return;
  backend_.SetBatch(step.batch);
  if (!step.trail.empty()) backend_.SetTrail(step.trail);
}

void Stage::KeepOutputRows(Step& step) {
  const std::vector<int32_t> rows = step.OutputRows();
  if (std::ssize(rows) == step.residual.rows) return;
  const Matrix kept = step.activations.outputs.View(std::ssize(rows), width_);
  backend_.GatherRows(step.residual, rows, kept);
  step.residual = kept;
}

BlockContext Stage::Context(const Step& step) const {
  const auto rope = [&](bool for_windows) {
    return angles_.Of(step.activations.angles.data(), step.residual.rows, for_windows);
  };
  return {backend_,   scratch_,      step.activations, rope(false),
          rope(true), norm_epsilon_, block_scale_};
}

Parcel Stage::ResidualParcel(const Step& step) const {
  return {step.number(),
          {{.name = "residual", .bytes = BytesOf(step.residual), .on_device = true}},
          &backend_};
}

}  // namespace weft
