#include "coordinator/gate.h"

#include "base/status.h"

namespace weft {

absl::StatusOr<Gate::Pass> Gate::Enter(int requests) {
  const std::lock_guard lock(mutex_);
  WEFT_RETURN_IF_ERROR(status());
  if (requests > capacity_) {
    return InvalidArgument("there are {} prompts, but the server takes {} at once", requests,
                           capacity_);
  }
  if (const int open = open_; open + requests > capacity_) {
    return ResourceExhausted("the queue is full, with {} requests open", open);
  }
  open_ += requests;
  return Pass(this, [requests](Gate* gate) { gate->open_ -= requests; });
}

void Gate::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
}

absl::Status Gate::status() const {
  return closed_ ? Unavailable("the server is shutting down") : absl::OkStatus();
}

}  // namespace weft
