#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "model/spec.h"
#include "weft/internal/step.pb.h"
#include "worker/experts/held_experts.h"
#include "worker/experts/tally.h"
#include "worker/shard_options.h"
#include "worker/stage/angles.h"
#include "worker/stage/embedder.h"
#include "worker/stage/head.h"
#include "worker/stage/mixer.h"
#include "worker/stage/mixture.h"
#include "worker/stage/slots.h"
#include "worker/stage/step.h"

namespace weft {

// The weights and caches of some layers' owner. It runs steps in segments and never waits for a
// peer: where a step needs one, the stage says so and the caller makes the exchange, or meanwhile
// resumes another step. After any error it can only be destroyed. Not thread-safe.
//
// Every step goes through the same list of segments, and never runs one before the step ahead of it
// has. So a layer's cache is written in the order of the steps, and they finish in that order.
class Stage {
 public:
  // What ends a segment. The memory that these point to is the stage's.
  struct Pause {};
  // Fill it from the previous stage of the ring before the step is resumed.
  struct Receive {
    Parcel parcel;
  };
  // Have the expert workers do their part of it. The step can go on meanwhile,
  struct Delegate {
    ExpertWork work;
  };
  // but not from here.
  struct AwaitExperts {};
  struct Done {
    std::optional<Parcel> onward;                // For the next stage. Valid until the next call.
    std::optional<internal::StepResult> result;  // Only the last stage has one.
  };
  using Yield = std::variant<Pause, Receive, Delegate, AwaitExperts, Done>;

  // `options` must have passed CheckOptions.
  static absl::StatusOr<std::unique_ptr<Stage>> Load(const ShardLoaders& loaders,
                                                     const ModelSpec& spec,
                                                     const ShardOptions& options);

  bool has_room() const { return open_.size() < activations_.size(); }
  // Checks the plan and opens its step, for which there must be room.
  absl::Status Begin(internal::StepPlan plan);
  // Whether an open step has to wait for an earlier one. If not, it can be resumed.
  bool IsHeldUp(uint64_t step) const;
  absl::StatusOr<Yield> Resume(uint64_t step);

  ExpertTally& tally() { return tally_; }
  // By its last layer's attention, in all steps.
  int64_t pages_read() const { return pages_read_; }

 private:
  struct Layer {
    MixerBlock mixer;
    // One of these.
    std::optional<FeedForwardBlock> dense;
    std::optional<MixtureBlock> mixture;
  };

  struct Segment {
    const char* name;
    absl::StatusOr<Yield> (Stage::*run)(Step& step, int layer);
    std::optional<int> layer;  // For those that are part of one.
  };

  Stage(const ShardLoaders& loaders, const ModelSpec& spec, const ShardOptions& options);

  std::vector<Segment> ListSegments() const;
  // A stage starts with one of these,
  absl::StatusOr<Yield> Embed(Step& step, int);
  absl::StatusOr<Yield> AwaitResidual(Step& step, int);
  // runs its layers at once if it can,
  absl::StatusOr<Yield> ReplayLayers(Step& step, int);
  // or else in parts,
  absl::StatusOr<Yield> Attend(Step& step, int layer);
  absl::StatusOr<Yield> FeedForward(Step& step, int layer);
  absl::StatusOr<Yield> Route(Step& step, int layer);
  absl::StatusOr<Yield> RunOwnExperts(Step& step, int layer);
  absl::StatusOr<Yield> Mix(Step& step, int layer);
  // and ends with one of these.
  absl::StatusOr<Yield> SendResidual(Step& step, int);
  absl::StatusOr<Yield> RunHead(Step& step, int);

  absl::Status CheckSlotsAreFree(const internal::StepPlan& plan) const;
  void SwitchTo(const Step& step);
  void KeepOutputRows(Step& step);
  BlockContext Context(const Step& step) const;
  Parcel ResidualParcel(const Step& step) const;

  Backend& backend_;
  const int first_layer_;
  const int width_;
  const float norm_epsilon_;
  const float block_scale_;
  const bool delegates_;  // It has expert workers.
  StepAngles angles_;
  std::optional<Embedder> embedder_;  // The first stage's only.
  ExpertTally tally_;
  HeldExperts experts_;
  std::vector<Layer> layers_;
  std::optional<Head> head_;  // The last stage's only.
  std::vector<Segment> segments_;

  Slots slots_;
  std::deque<Step> open_;    // Oldest first, and numbered without gaps.
  uint64_t batch_step_ = 0;  // Whose batch the back end has.
  Feedback sampled_;         // By the step that finished last.
  int64_t pages_read_ = 0;

  SegmentActivations scratch_;
  std::vector<StepActivations> activations_;  // Steps take them in turn.
};

}  // namespace weft
