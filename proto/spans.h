#pragma once

#include "base/trace.h"
#include "weft/internal/control.pb.h"

namespace weft {

inline int64_t ToNanoseconds(Time time) {
  return time.time_since_epoch() / std::chrono::nanoseconds(1);
}

// Those that have ended since the last call.
inline internal::Spans CollectSpans() {
  internal::Spans message;
  for (const Span& span : TakeSpans()) {
    internal::Spans::Span& added = *message.add_spans();
    added.set_name(span.name);
    added.set_step(span.step);
    if (span.layer) added.set_layer(*span.layer);
    added.set_thread(span.thread);
    added.set_start(ToNanoseconds(span.start));
    added.set_end(ToNanoseconds(span.end));
  }
  message.set_now(ToNanoseconds(Clock::now()));
  return message;
}

}  // namespace weft
