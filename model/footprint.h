// What a part of a model takes in memory. The coordinator plans with these figures, and a worker
// holds itself to the same ones.
#pragma once

#include <cstdint>

#include "model/spec.h"

namespace weft {

// The layers of one stage. The first stage also embeds tokens, and the last holds the head.
struct LayerRange {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
};

// A worker's experts of one layer. On a GPU, the last `on_host` of them are in host memory.
struct ExpertShare {
  ExpertRange experts;
  int on_host = 0;
};

// What computes the experts that a GPU's worker keeps in host memory.
enum class HostExperts {
  kCpu,
  kGpu,
  kFastest,  // The CPU for few tokens and the GPU for many, each from its own copy. Not exact.
};

// Layers with a window or a recurrent state do not keep every position. What they keep of a
// sequence is its trail, in pages from a second pool: those that the window touches, or the state.
struct TrailShape {
  int window = 0;
  bool is_recurrent = false;
  int pages = 0;  // Or 0 if the model has no such layers.
};

// Bounds on the steps of one pipeline.
struct StepLimits {
  int step_tokens = 0;
  int steps_in_flight = 0;
  int slots = 0;  // Sequences that have pages at one time.
  int pages = 0;
  int open_steps = 1;  // On a stage that has expert workers: while one waits, another computes.
  TrailShape trail;
};

// The trail that goes with the other limits.
TrailShape PlanTrail(const ModelSpec& spec, const StepLimits& limits);

// What a stage computes on, as far as its memory depends on that.
struct Processor {
  bool gpu = false;
  int threads = 1;
};

// What a worker does, as far as its scratch depends on that.
struct Duties {
  bool owns_layers = true;  // Otherwise it is an expert worker.
  bool has_head = false;
  int expert_workers = 0;  // An owner's.
};

// Each of a mixer's activations has room for a multiple of this many columns, which aligns them.
inline constexpr int64_t kMixerColumnPadding = 32;

// The head computes the logits of this many rows at a time.
inline constexpr int kLogitRows = 32;

// In the page tables of one step together. Sequences that share a page each name it.
int64_t MostTableEntries(const StepLimits& limits);

// A step returns whole rows of logits, to those who ask for them, for at most this many tokens.
int64_t MostReturnedLogitRows(int vocabulary);

// The widest that any layer makes each kind of activation, in floats for a token.
struct ActivationWidths {
  int64_t residual = 0;
  int64_t mixer = 0;        // All that lies between its norm and its output,
  int64_t mixer_input = 0;  // and the most of that which one product reads.
  int64_t queries = 0;
  int64_t latent_heads = 0;
  int64_t inner = 0;
  int64_t angles = 0;
  // A token has `used_experts` rows of `expert_inner`, and as many of the residual's width.
  int64_t experts = 0;
  int64_t used_experts = 0;
  int64_t expert_inner = 0;

  int64_t WidestInput() const;
  int64_t WidestExpertInput() const;
};

ActivationWidths MeasureActivations(const ModelSpec& spec);

// One of the layer's experts, or 0 if it has none.
int64_t ExpertBytes(const LayerSpec& layer);

// Of all the feed-forward matrices, as the file has them. That is most of any model.
int64_t FeedForwardBytes(const ModelSpec& spec);

// What an owner holds beside its share of the experts.
int64_t WeightBytes(const LayerSpec& layer);
int64_t WeightBytes(const HeadSpec& head);
// Without the embedding table, whose rows are read from the file as tokens need them.
int64_t WeightBytes(const ModelSpec& spec, LayerRange layers);

// A layer has pages of one pool only.
int64_t PageBytes(const LayerSpec& layer);
int64_t TrailPageBytes(const LayerSpec& layer);
int64_t PageBytes(const ModelSpec& spec, LayerRange layers);

// The most that a back end's workspace may take. Without layers, it only runs experts.
int64_t WorkspaceBytes(const ModelSpec& spec, int step_tokens, Processor processor,
                       bool owns_layers = true);

// Everything in the processor's memory but weights and cache: activations, the workspace, messages
// and, on a CPU, the program itself.
int64_t ScratchBytes(const ModelSpec& spec, const StepLimits& limits, Processor processor,
                     Duties duties);

// What a GPU's worker needs in host memory, beside their weights, if it keeps experts there.
int64_t HostScratchBytes(const ModelSpec& spec, const StepLimits& limits, int threads);

}  // namespace weft
