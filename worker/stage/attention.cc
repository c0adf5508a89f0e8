// The two mixers that attend to a cache of keys.
#include <optional>

#include "worker/stage/mixer.h"

namespace weft {
namespace {

// A layer's cache, and the attention to it.
class CachedAttention {
 public:
  CachedAttention(WeightLoader& loader, const HeadsSpec& heads, const ModelSpec& model,
                  const StepLimits& limits, const std::optional<TensorSpec>& sinks = std::nullopt)
      : sinks_(loader.LoadVector(sinks)),
        scores_{.scale = static_cast<float>(heads.score_scale * model.rope.ScoreFactor()),
                .soft_cap = heads.soft_cap,
                .window = heads.window,
                .sinks = sinks_.data()},
        cache_{.kv_heads = heads.kv_count,
               .head_size = heads.size,
               .type = heads.kv_type,
               .latent_size = heads.latent_size,
               .trails = heads.window > 0},
        memory_(loader.Allocate((cache_.trails ? limits.trail.pages : limits.pages) *
                                cache_.page_bytes())) {
    cache_.data = memory_.get();
  }

  void Run(const BlockContext& context, Matrix queries, Matrix keys, ConstMatrix values,
           Matrix output) const {
    context.backend.RopeAndStore(cache_.trails ? context.window_rope : context.rope, queries, keys,
                                 values, cache_);
    context.backend.Attention(queries, cache_, scores_, output);
  }

 private:
  DeviceVector sinks_;
  AttentionScores scores_;
  KvCache cache_;
  Buffer memory_;
};

// Of each head, of all heads as one, or nothing.
class HeadNorm {
 public:
  HeadNorm(WeightLoader& loader, const std::optional<TensorSpec>& spec)
      : weight_(loader.LoadVector(spec)), length_(spec ? spec->columns : 0) {}

  void Run(const BlockContext& context, Matrix heads) const {
    if (length_ > 0) context.NormInPlace(heads.Reshaped(length_), weight_);
  }

 private:
  DeviceVector weight_;
  int64_t length_;
};

std::optional<Weights> LoadIfAny(WeightLoader& loader, const std::optional<TensorSpec>& spec) {
  return spec ? std::optional(loader.LoadMatrix(*spec)) : std::nullopt;
}

class AttentionCore final : public MixerCore {
 public:
  AttentionCore(WeightLoader& loader, const AttentionSpec& spec, const ModelSpec& model,
                const StepLimits& limits)
      : query_(loader.LoadLinear(spec.query)),
        key_(loader.LoadLinear(spec.key)),
        value_(loader.LoadLinear(spec.value)),
        gate_(LoadIfAny(loader, spec.gate)),
        query_norm_(loader, spec.query_norm),
        key_norm_(loader, spec.key_norm),
        attention_(loader, spec.heads, model, limits, spec.sinks) {}

  ConstMatrix Run(const BlockContext& context, const ProductInput& input,
                  MixerScratch& scratch) const override {
    const Product products[] = {scratch.For(query_), scratch.For(key_), scratch.For(value_),
                                gate_ ? scratch.For(*gate_) : Product()};
    const auto& [queries, keys, values, gates] = products;
    const Matrix mixed = scratch.Take(queries.output.columns);
    context.backend.MatMul(input, std::span(products).first(gate_ ? 4 : 3));
    query_norm_.Run(context, queries.output);
    key_norm_.Run(context, keys.output);
    attention_.Run(context, queries.output, keys.output, values.output, mixed);
    if (gate_) context.backend.Apply(Elementwise::kSigmoidGate, gates.output, 1, mixed);
    return mixed;
  }

 private:
  Linear query_;
  Linear key_;
  Linear value_;
  std::optional<Weights> gate_;
  HeadNorm query_norm_;
  HeadNorm key_norm_;
  CachedAttention attention_;
};

// A prompt could expand the cache into each head's keys and values with less arithmetic, but would
// then not have the bits of decoding.
class LatentAttentionCore final : public MixerCore {
 public:
  LatentAttentionCore(WeightLoader& loader, const LatentAttentionSpec& spec, const ModelSpec& model,
                      const StepLimits& limits)
      : heads_(spec.heads),
        query_down_(LoadIfAny(loader, spec.query_down)),
        query_norm_(loader.LoadVector(spec.query_norm)),
        query_(loader.LoadMatrix(spec.query)),
        rotated_query_(loader.LoadMatrix(spec.rotated_query)),
        latent_(loader.LoadMatrix(spec.latent)),
        latent_norm_(loader.LoadVector(spec.latent_norm)),
        rotated_key_(loader.LoadMatrix(spec.rotated_key)),
        into_latent_(loader.LoadMatrix(spec.into_latent)),
        out_of_latent_(loader.LoadMatrix(spec.out_of_latent)),
        attention_(loader, spec.heads, model, limits) {}

  ConstMatrix Run(const BlockContext& context, const ProductInput& input,
                  MixerScratch& scratch) const override {
    Backend& backend = context.backend;
    const Product latent = scratch.For(latent_);
    const Product rotated_key = scratch.For(rotated_key_);
    const Product queries = scratch.For(query_);
    const Product rotated_queries = scratch.For(rotated_query_);
    if (query_down_) {
      const Product down = scratch.For(*query_down_);
      backend.MatMul(input, {{down, latent, rotated_key}});
      context.NormInPlace(down.output, query_norm_);
      backend.MatMul({down.output}, {{queries, rotated_queries}});
    } else {
      backend.MatMul(input, {{queries, rotated_queries, latent, rotated_key}});
    }

    const Matrix key = scratch.Take(heads_.size);
    context.NormInPlace(latent.output, latent_norm_);
    backend.JoinRows(rotated_key.output, latent.output, key);

    const int64_t count = heads_.count;
    const Matrix in_latent = scratch.Take(count * heads_.latent_size);
    const Matrix joined = scratch.Take(count * heads_.size);
    backend.HeadMatMul(queries.output, into_latent_, in_latent);
    backend.JoinRows(rotated_queries.output.Reshaped(rotated_key.output.columns),
                     in_latent.Reshaped(heads_.latent_size), joined.Reshaped(heads_.size));
    attention_.Run(context, joined, key, /*values=*/{}, in_latent);

    const Matrix mixed = scratch.Take(count * out_of_latent_.shape.rows);
    backend.HeadMatMul(in_latent, out_of_latent_, mixed);
    return mixed;
  }

 private:
  HeadsSpec heads_;
  std::optional<Weights> query_down_;
  DeviceVector query_norm_;
  Weights query_;
  Weights rotated_query_;
  Weights latent_;
  DeviceVector latent_norm_;
  Weights rotated_key_;
  Weights into_latent_;
  Weights out_of_latent_;
  CachedAttention attention_;
};

}  // namespace

std::unique_ptr<MixerCore> LoadCore(WeightLoader& loader, const AttentionSpec& spec,
                                    const ModelSpec& model, const StepLimits& limits) {
  return std::make_unique<AttentionCore>(loader, spec, model, limits);
}

std::unique_ptr<MixerCore> LoadCore(WeightLoader& loader, const LatentAttentionSpec& spec,
                                    const ModelSpec& model, const StepLimits& limits) {
  return std::make_unique<LatentAttentionCore>(loader, spec, model, limits);
}

}  // namespace weft
