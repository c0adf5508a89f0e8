#include "coordinator/timeline.h"

#include <algorithm>

#include "base/log.h"
#include "base/status.h"
#include "nlohmann/json.hpp"
#include "proto/spans.h"

namespace weft {

absl::StatusOr<std::unique_ptr<Timeline>> Timeline::Create(const std::string& path) {
  std::unique_ptr<Timeline> timeline(new Timeline(path));
  if (!timeline->file_) return ErrnoError("cannot write the trace " + path);
  timeline->own_ = timeline->AddTrack("coordinator", /*shares_clock=*/true);
  SetTracing(true);
  return timeline;
}

Timeline::~Timeline() {
  WriteOwnSpans();
  SetTracing(false);
  Append("\n]\n");
}

Timeline::Track Timeline::AddTrack(const std::string& name, bool shares_clock) {
  std::unique_lock lock(mutex_);
  const int id = ++tracks_;
  lock.unlock();
  const nlohmann::json event = {
      {"ph", "M"}, {"name", "process_name"}, {"pid", id}, {"args", {{"name", name}}}};
  Append((id == 1 ? "[\n" : ",\n") + event.dump());
  return {id, shares_clock};
}

// Another host's clock is taken from its quickest message, so its spans are late by that latency.
void Timeline::Write(Track& track, const internal::Spans& spans) {
  const auto since = [](int64_t start, int64_t end) {
    return static_cast<double>(end) - static_cast<double>(start);
  };
  const double lag = track.shares_clock ? 0 : since(spans.now(), ToNanoseconds(Clock::now()));
  track.offset = std::min(lag, track.offset.value_or(lag));
  std::string events;
  for (const internal::Spans::Span& span : spans.spans()) {
    const double start = since(ToNanoseconds(origin_), span.start()) + *track.offset;
    events += fmt::format(
        ",\n"
        R"({{"ph":"X","pid":{0},"tid":{6},"name":{1},"ts":{2:.3f},"dur":{3:.3f},)"
        R"("args":{{"step":{4}{5}}}}})",
        track.id, nlohmann::json(span.name()).dump(), start / 1e3,
        since(span.start(), span.end()) / 1e3, span.step(),
        span.has_layer() ? fmt::format(R"(,"layer":{})", span.layer()) : "", span.thread());
  }
  Append(events);
}

void Timeline::WriteOwnSpans() { Write(own_, CollectSpans()); }

void Timeline::Append(const std::string& events) {
  const std::lock_guard lock(mutex_);
  if (file_ && !(file_ << events << std::flush)) {
    LogError("{}", Message(ErrnoError("cannot go on with the trace " + path_)));
  }
}

}  // namespace weft
