#include "coordinator/text/jinja/budget.h"

#include <algorithm>

#include "coordinator/text/jinja/error.h"

namespace weft::jinja {

void Budget::Step(size_t count) {
  steps_ += static_cast<int64_t>(count);
  if (steps_ > limits_.steps) {
    Fail("rendering takes more than the limit of {} steps", limits_.steps);
  }
}

void Reservation::Grow(size_t bytes) {
  const int64_t limit = budget_.limits().memory_bytes;
  if (std::cmp_greater(bytes, limit - budget_.memory_bytes_)) {
    Fail("rendering needs more than the limit of {} bytes of memory", limit);
  }
  budget_.StepOverBytes(bytes);
  bytes_ += static_cast<int64_t>(bytes);
  budget_.memory_bytes_ += static_cast<int64_t>(bytes);
}

DepthGuard::DepthGuard(int& depth, int limit, std::string_view what) : depth_(depth) {
  CheckDepth(depth_ + 1, limit, what);
  ++depth_;
}

void CheckDepth(int depth, int limit, std::string_view what) {
  if (depth > limit) Fail("{} nest deeper than the limit of {}", what, limit);
}

void TextBuilder::Append(std::string_view text, bool trusted) {
  Reserve(text.size());
  text_.Append(text, trusted);
}

void TextBuilder::Append(const MarkedText& text, size_t offset, size_t length) {
  Reserve(std::min(length, text.size() - offset));
  text_.Append(text, offset, length);
}

void TextBuilder::Reserve(size_t bytes) {
  const int64_t limit = budget().limits().text_bytes;
  if (std::cmp_greater(text_.size() + bytes, limit)) {
    Fail("the output or a string is longer than the limit of {} bytes", limit);
  }
  reservation_.Grow(2 * bytes);  // With its marks.
}

}  // namespace weft::jinja
