#include "base/trace.h"

#include <unistd.h>

#include <atomic>
#include <mutex>
#include <utility>

namespace weft {
namespace {

std::atomic<bool> is_tracing = false;
std::mutex spans_mutex;
std::vector<Span> ended_spans;

}  // namespace

void SetTracing(bool on) {
  is_tracing = on;
  TakeSpans();
}

std::vector<Span> TakeSpans() {
  const std::lock_guard lock(spans_mutex);
  return std::exchange(ended_spans, {});
}

Traced::Traced(const char* name, uint64_t step, std::optional<int> layer) {
  if (is_tracing) span_ = {name, step, layer, gettid(), Clock::now()};
}

Traced::~Traced() {
  if (!span_) return;
  span_->end = Clock::now();
  const std::lock_guard lock(spans_mutex);
  ended_spans.push_back(*span_);
}

}  // namespace weft
