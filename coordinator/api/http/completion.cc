#include "coordinator/api/http/completion.h"

#include <mutex>
#include <utility>

#include "base/units.h"
#include "coordinator/api/http/errors.h"
#include "coordinator/api/openai/response.h"
#include "coordinator/reply/parts.h"

namespace weft::http {
namespace {

constexpr int64_t kLargeBytes = 64 * kKiB;

// Joins the replies to a completion's prompts into one response. The status line waits until every
// prompt is in the queue, so that a bad request gets its 400 even if it asked for a stream.
class Answer : public std::enable_shared_from_this<Answer> {
 public:
  Answer(const openai::Completion& completion, const std::string& model, TaskQueue& background,
         std::shared_ptr<Exchange> exchange)
      : exchange_(std::move(exchange)),
        background_(background),
        streams_(completion.streams),
        streams_usage_(completion.streams_usage),
        writer_(completion, model),
        replies_(completion.requests.size()),
        unqueued_(replies_.size()),
        unfinished_(replies_.size()),
        on_gone_(exchange_->gone(), [stop = stop_] { stop.request_stop(); }) {}

  std::stop_token stop() const { return stop_.get_token(); }

  Generator::Listener ListenerFor(int prompt) {
    const std::shared_ptr<Answer> self = shared_from_this();
    return {.on_queued = [self] { self->OnQueued(); },
            .on_part = [=](v1::GenerateResponse part) { self->OnPart(prompt, std::move(part)); },
            .on_end = [=](const absl::Status& status) { self->OnEnd(prompt, status); }};
  }

 private:
  bool is_streaming() const { return streams_ && unqueued_ == 0; }

  void OnQueued() {
    const std::lock_guard lock(mutex_);
    if (stop_.stop_requested()) return;
    --unqueued_;
    if (!is_streaming()) return;
    // The field keeps nginx from holding tokens back.
    exchange_->BeginStream({.type = "text/event-stream", .fields = {{"X-Accel-Buffering", "no"}}});
    Flush();
  }

  void OnPart(int prompt, v1::GenerateResponse part) {
    const std::lock_guard lock(mutex_);
    if (stop_.stop_requested()) return;
    if (!streams_) return AppendPart(std::move(part), replies_[prompt]);
    for (const std::string& chunk : writer_.Chunks(prompt, part)) AddEvent(chunk);
    Flush();
  }

  void OnEnd(int prompt, const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    if (stop_.stop_requested()) return;
    if (!status.ok()) return Fail(prompt, status);
    if (--unfinished_ > 0) return;
    if (!streams_) return RespondWhole();
    if (streams_usage_) AddEvent(writer_.UsageChunk());
    EndEvents();
  }

  void Fail(int prompt, absl::Status error) {
    stop_.request_stop();
    if (replies_.size() > 1) error = Annotate(error, fmt::format("prompt {}", prompt));
    if (!is_streaming()) return Refuse(*exchange_, error);
    AddEvent(openai::ErrorJson(error, openai::HttpStatusOf(error)));
    EndEvents();
  }

  void RespondWhole() {
    const auto respond = [self = shared_from_this()] {
      self->exchange_->Respond({}, self->writer_.Whole(self->replies_));
    };
    size_t bytes = 0;
    for (const v1::GenerateResponse& reply : replies_) bytes += reply.ByteSizeLong();
    bytes < kLargeBytes ? respond() : background_.Post(respond);
  }

  void AddEvent(std::string_view data) { events_.append("data: ").append(data).append("\n\n"); }

  void Flush() {
    if (is_streaming()) exchange_->Send(std::exchange(events_, ""));
  }

  void EndEvents() {
    AddEvent("[DONE]");
    Flush();
    exchange_->EndStream();
  }

  const std::shared_ptr<Exchange> exchange_;
  TaskQueue& background_;
  const bool streams_;
  const bool streams_usage_;

  std::mutex mutex_;  // Guards all below.
  openai::ResponseWriter writer_;
  std::vector<v1::GenerateResponse> replies_;
  std::string events_;
  size_t unqueued_;
  size_t unfinished_;
  std::stop_source stop_;  // For all its prompts, when one fails or the client goes.
  std::stop_callback<std::function<void()>> on_gone_;
};

absl::Status Start(const ApiContext& api, TaskQueue& background, openai::Endpoint endpoint,
                   std::string_view body, Gate::Pass pass,
                   const std::shared_ptr<Exchange>& exchange) {
  WEFT_ASSIGN_OR_RETURN(openai::Completion completion, openai::ReadCompletion(endpoint, body));
  const int prompts = static_cast<int>(completion.requests.size());
  if (prompts > 1) {
    pass = nullptr;
    WEFT_ASSIGN_OR_RETURN(pass, api.gate.Enter(prompts));
  }
  exchange->Keep(std::move(pass));
  const auto answer =
      std::make_shared<Answer>(completion, api.model.description().name(), background, exchange);
  for (int i = 0; i < prompts; ++i) {
    api.generator.Start(std::move(completion.requests[i]), answer->stop(), answer->ListenerFor(i));
  }
  return absl::OkStatus();
}

}  // namespace

void Complete(const ApiContext& api, TaskQueue& background, openai::Endpoint endpoint,
              std::string body, const std::shared_ptr<Exchange>& exchange) {
  const auto refuse = [api, exchange](const absl::Status& error) {
    api.metrics.CountRequest(error);
    Refuse(*exchange, error);
  };
  // A full server refuses before it reads any JSON.
  absl::StatusOr<Gate::Pass> pass = api.gate.Enter(1);
  if (!pass.ok()) return refuse(pass.status());
  const bool is_large = body.size() >= kLargeBytes;
  auto start = [api, &background, endpoint, exchange, refuse, body = std::move(body),
                pass = *std::move(pass)]() mutable {
    const absl::Status started = Start(api, background, endpoint, body, std::move(pass), exchange);
    if (!started.ok()) refuse(started);
  };
  is_large ? background.Post(std::move(start)) : start();
}

}  // namespace weft::http
