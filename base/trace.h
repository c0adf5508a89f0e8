// What this process has been doing when, for `--trace`. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/clock.h"

namespace weft {

struct Span {
  const char* name;  // A literal.
  uint64_t step = 0;
  std::optional<int> layer;
  int thread = 0;
  Time start;
  Time end;
};

// Spans pile up while it is on, so someone must keep taking them.
void SetTracing(bool on);
std::vector<Span> TakeSpans();

// The time for which it lives is a span.
class Traced {
 public:
  Traced(const char* name, uint64_t step, std::optional<int> layer = std::nullopt);
  Traced(const Traced&) = delete;
  Traced& operator=(const Traced&) = delete;
  ~Traced();

 private:
  std::optional<Span> span_;
};

}  // namespace weft
