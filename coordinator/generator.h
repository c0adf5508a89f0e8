#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "absl/status/status.h"
#include "base/task_queue.h"
#include "coordinator/engine.h"
#include "coordinator/metrics.h"
#include "coordinator/served_model.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// The one path from a request to its reply, whatever the transport. Thread-safe.
//
// It has a few threads, however many requests are open. They are divided so that what may be slow,
// such as a huge prompt or a schema's masks, never comes before a plain stream's next token.
class Generator {
 public:
  // For one request these are called in order and never two at once. They must not block.
  struct Listener {
    std::function<void()> on_queued;  // From here on, an error is not the request's fault.
    std::function<void(v1::GenerateResponse)> on_part;
    std::function<void(absl::Status)> on_end;  // Always, and last.
  };

  struct BatchTerms {
    int64_t context_tokens;
  };

  // The arguments must outlive it, and the engine must have stopped before it is destroyed.
  Generator(const ServedModel& model, Engine& engine, Metrics& metrics)
      : model_(model), engine_(engine), metrics_(metrics) {}

  // Returns at once. A stop request ends the work on every worker.
  void Start(v1::GenerateRequest request, std::stop_token stop, Listener listener,
             std::optional<BatchTerms> batch = std::nullopt);

 private:
  class Call;

  TaskQueue& LaneFor(const Request& request);
  void Read(const v1::GenerateRequest& request, const std::shared_ptr<Call>& call);

  const ServedModel& model_;
  Engine& engine_;
  Metrics& metrics_;
  std::atomic<size_t> guided_calls_ = 0;
  // A call's updates all go through one lane.
  TaskQueue plain_lane_;
  TaskQueue scoring_lane_;
  std::array<TaskQueue, 3> guided_lanes_;
  TaskQueue small_requests_{2};
  TaskQueue large_requests_;
  TaskQueue batch_requests_;
};

}  // namespace weft
