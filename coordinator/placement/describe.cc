#include "base/token.h"
#include "coordinator/placement/placement.h"
#include "weft/v1/cluster.pb.h"

namespace weft {
namespace {

void DescribePrediction(const Prediction& prediction, v1::Prediction& message) {
  message.set_prefill(prediction.prefill);
  message.set_decode(prediction.decode);
}

void DescribeShard(const Shard& shard, v1::Worker& worker) {
  worker.set_first_layer(shard.layers.first);
  worker.set_layers(shard.owns_layers ? shard.layers.count : 0);
  for (const ExpertShare& share : shard.experts) {
    v1::ExpertShare& message = *worker.add_expert_shares();
    message.set_first(share.experts.first);
    message.set_count(share.experts.count);
    message.set_on_host(share.on_host);
    worker.set_experts(worker.experts() + share.experts.count);
  }
  worker.set_weight_bytes(shard.weight_bytes);
  worker.set_cache_bytes(shard.cache_bytes);
  worker.set_scratch_bytes(shard.scratch_bytes);
  worker.set_host_bytes(shard.host_bytes);
  if (shard.owns_layers) DescribePrediction(shard.prediction, *worker.mutable_prediction());
}

}  // namespace

void Placement::Describe(v1::ClusterStatus& status) const {
  status.set_context_tokens(context_tokens);
  status.mutable_load()->set_kv_tokens(int64_t{limits.pages} * kPageTokens);
  status.mutable_load()->set_trail_pages(limits.trail.pages);
  DescribePrediction(prediction, *status.mutable_prediction());
  for (int i = 0, stage = -1; i < std::ssize(shards); ++i) {
    if (shards[i].owns_layers) ++stage;
    status.mutable_workers(i)->set_stage(stage);
    DescribeShard(shards[i], *status.mutable_workers(i));
  }
}

}  // namespace weft
