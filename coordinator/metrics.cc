#include "coordinator/metrics.h"

#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "prometheus/text_serializer.h"

namespace weft {
namespace {

using prometheus::Registry;

prometheus::Family<prometheus::Counter>& Counters(Registry& registry, const std::string& name,
                                                  const char* help) {
  return prometheus::BuildCounter().Name("weft_" + name + "_total").Help(help).Register(registry);
}

prometheus::Histogram& Seconds(Registry& registry, const std::string& name, const char* help) {
  const prometheus::Histogram::BucketBoundaries bounds = {
      0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200};
  return prometheus::BuildHistogram()
      .Name("weft_" + name + "_seconds")
      .Help(help)
      .Register(registry)
      .Add({}, bounds);
}

const char* OutcomeOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kOk:
      return "completed";
    case absl::StatusCode::kCancelled:
      return "cancelled";
    case absl::StatusCode::kResourceExhausted:
      return "refused";
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kUnimplemented:
      return "invalid";
    default:
      return "failed";
  }
}

void AddLoad(const v1::ClusterStatus& status, bool ready, Registry& registry) {
  const auto gauge = [&](const std::string& name, const char* help, double value) {
    prometheus::BuildGauge().Name("weft_" + name).Help(help).Register(registry).Add({}).Set(value);
  };
  const v1::Load& load = status.load();
  gauge("ready", "1 while requests can be served.", ready ? 1 : 0);
  gauge("epoch", "Placements so far.", status.epoch());
  gauge("requests_running", "Requests that hold cache.", load.running_requests());
  gauge("requests_queued", "Requests that wait for cache or a slot.", load.queued_requests());
  gauge("kv_tokens", "The size of the KV pool.", load.kv_tokens());
  gauge("kv_tokens_used", "How much of the KV pool requests hold.", load.kv_tokens_used());
  gauge("trail_pages", "The size of the pool for windows or states.", load.trail_pages());
  gauge("trail_pages_used", "How much of that requests hold.", load.trail_pages_used());
  Counters(registry, "steps", "Steps planned in this epoch.").Add({}).Increment(load.steps());
  Counters(registry, "preemptions", "Sequences that gave up their cache in this epoch.")
      .Add({})
      .Increment(load.preemptions());
  Counters(registry, "drafted_tokens", "Guessed by speculative decoding in this epoch.")
      .Add({})
      .Increment(load.drafted_tokens());
  Counters(registry, "accepted_tokens", "Drafted tokens that were right.")
      .Add({})
      .Increment(load.accepted_tokens());
}

void AddWorkers(const v1::ClusterStatus& status, Registry& registry) {
  auto& busy = Counters(registry, "worker_busy_seconds", "Time spent computing in this epoch.");
  auto& sent = Counters(registry, "link_sent_bytes", "Activations sent to peers in this epoch.");
  for (const v1::Worker& worker : status.workers()) {
    if (worker.layers() + worker.experts() == 0) continue;
    const prometheus::Labels labels = {{"worker", worker.name()},
                                       {"stage", std::to_string(worker.stage())}};
    busy.Add(labels).Increment(worker.busy_seconds());
    sent.Add(labels).Increment(worker.sent_bytes());
  }
}

}  // namespace

struct Metrics::Series {
  Registry registry;
  prometheus::Histogram& first_token =
      Seconds(registry, "time_to_first_token", "From a request's arrival to its first token.");
  prometheus::Histogram& next_token =
      Seconds(registry, "time_per_token", "From one token of a request to its next.");
  prometheus::Family<prometheus::Counter>& requests =
      Counters(registry, "requests", "Requests that have ended, by outcome.");
  prometheus::Counter& prompt =
      Counters(registry, "prompt_tokens", "In the prompts of requests that have ended.").Add({});
  prometheus::Counter& cached =
      Counters(registry, "prefix_cache_hit_tokens", "Prompt tokens that were cached.").Add({});
  prometheus::Counter& generated =
      Counters(registry, "generated_tokens", "In the replies that have ended.").Add({});
};

Metrics::Metrics() : series_(std::make_unique<Series>()) {
  // A series that starts at 1 shows no increase.
  for (const char* outcome : {"completed", "cancelled", "refused", "invalid", "failed"}) {
    series_->requests.Add({{"outcome", outcome}});
  }
}

Metrics::~Metrics() = default;

void Metrics::TimeFirstToken(Duration since_arrival) {
  series_->first_token.Observe(ToSeconds(since_arrival));
}

void Metrics::TimeNextToken(Duration since_last) {
  series_->next_token.Observe(ToSeconds(since_last));
}

void Metrics::CountRequest(const absl::Status& outcome) {
  series_->requests.Add({{"outcome", OutcomeOf(outcome.code())}}).Increment();
}

void Metrics::CountTokens(const v1::Usage& usage) {
  series_->prompt.Increment(usage.prompt_tokens());
  series_->cached.Increment(usage.cached_tokens());
  series_->generated.Increment(usage.completion_tokens());
}

std::string Metrics::Render(const v1::ClusterStatus& status, bool ready) const {
  Registry cluster;
  AddLoad(status, ready, cluster);
  AddWorkers(status, cluster);
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(series_->registry.Collect()) +
         serializer.Serialize(cluster.Collect());
}

}  // namespace weft
