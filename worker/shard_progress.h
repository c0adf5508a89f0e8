#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "base/clock.h"
#include "base/mailbox.h"
#include "base/trace.h"
#include "worker/link/link.h"

namespace weft {

// What a shard's thread leaves for the heartbeat's. The fields are those of internal::Heartbeat.
struct ShardProgress {
  // The time for which the result lives counts as busy.
  [[nodiscard]] auto Work() {
    return absl::Cleanup(
        [this, start = Clock::now()] { busy_seconds += ToSeconds(Clock::now() - start); });
  }

  // The same for waiting on an expert worker, counted from 0.
  [[nodiscard]] auto Await(int expert_worker) {
    awaited_expert_worker = expert_worker + 1;
    return absl::Cleanup([this] { awaited_expert_worker = 0; });
  }

  absl::Status Send(Link& link, const Parcel& parcel) {
    const Traced traced("send", parcel.step);
    for (const Parcel::Tensor& tensor : parcel.tensors) sent_bytes += std::ssize(tensor.bytes);
    return link.Send(parcel);
  }

  std::atomic<int64_t> fetched_bytes = 0;
  std::atomic<int64_t> loaded_bytes = 0;
  std::atomic<int64_t> kept_bytes = 0;
  std::atomic<int64_t> steps = 0;
  std::atomic<int64_t> sent_bytes = 0;
  std::atomic<int64_t> pages_read = 0;
  std::atomic<double> busy_seconds = 0;
  std::atomic<int> awaited_expert_worker = 0;
  Mailbox<std::vector<uint64_t>> expert_tokens;
};

}  // namespace weft
