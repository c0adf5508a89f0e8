#include "coordinator/generator.h"

#include <optional>
#include <utility>

#include "base/status.h"
#include "base/units.h"
#include "coordinator/reply/reply.h"
#include "coordinator/request_reader.h"

namespace weft {

// One request's way through the engine. Only its lane touches it once it has been submitted, and
// the engine's listener keeps it alive.
class Generator::Call : public std::enable_shared_from_this<Call> {
 public:
  Call(Engine& engine, Metrics& metrics, std::stop_token stop, Listener listener,
       std::optional<BatchTerms> batch)
      : engine_(engine),
        metrics_(metrics),
        batch_(batch),
        stop_(std::move(stop)),
        listener_(std::move(listener)) {}

  absl::Status Wanted() const {
    return stop_.stop_requested() ? Cancelled("the caller has gone") : absl::OkStatus();
  }

  void Submit(Work work, TaskQueue& lane) {
    reply_.emplace(std::move(work.reply));
    const std::shared_ptr<Call> self = shared_from_this();
    const auto on_queued = [self, &lane] { lane.Post([self] { self->Queued(); }); };
    const auto on_update = [self, &lane](Update update) {
      lane.Post([self, update = std::move(update)]() mutable { self->Take(std::move(update)); });
    };
    if (batch_) work.request.context_tokens = batch_->context_tokens;
    id_ = engine_.Submit(std::move(work.request), {on_queued, on_update},
                         batch_ ? Priority::kBatch : Priority::kInteractive);
    on_stop_.emplace(stop_, [weak = weak_from_this(), &lane] {
      lane.Post([weak] {
        if (const std::shared_ptr<Call> call = weak.lock()) call->End(call->Wanted());
      });
    });
  }

  void End(const absl::Status& status) {
    if (ended()) return;
    engine_.Cancel(id_);
    on_stop_.reset();
    metrics_.CountRequest(status);
    if (has_output_) metrics_.CountTokens(reply_->usage());
    std::exchange(listener_, {}).on_end(status);
  }

 private:
  bool ended() const { return !listener_.on_end; }

  void Queued() const {
    if (!ended()) listener_.on_queued();
  }

  void Take(Update update) {
    if (ended()) return;
    has_output_ |= update.error.ok();
    if (update.generated && update.sequence == 0) TimeToken();
    const absl::StatusOr<std::optional<Order>> order = reply_->Take(std::move(update));
    if (!order.ok()) return End(order.status());
    if (order->has_value()) engine_.Obey(id_, **order);
    if (auto part = reply_->NextPart()) listener_.on_part(*std::move(part));
    if (reply_->done()) End(absl::OkStatus());
  }

  void TimeToken() {
    if (batch_) return;
    const Time now = Clock::now();
    if (last_token_) {
      metrics_.TimeNextToken(now - *last_token_);
    } else {
      metrics_.TimeFirstToken(now - arrival_);
    }
    last_token_ = now;
  }

  Engine& engine_;
  Metrics& metrics_;
  const std::optional<BatchTerms> batch_;
  const std::stop_token stop_;
  Listener listener_;
  const Time arrival_ = Clock::now();
  std::optional<Time> last_token_;
  bool has_output_ = false;
  RequestId id_ = 0;
  std::optional<Reply> reply_;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
};

void Generator::Start(v1::GenerateRequest request, std::stop_token stop, Listener listener,
                      std::optional<BatchTerms> batch) {
  auto call =
      std::make_shared<Call>(engine_, metrics_, std::move(stop), std::move(listener), batch);
  TaskQueue& readers = batch                                ? batch_requests_
                       : request.ByteSizeLong() < 64 * kKiB ? small_requests_
                                                            : large_requests_;
  readers.Post(
      [this, request = std::move(request), call = std::move(call)] { Read(request, call); });
}

TaskQueue& Generator::LaneFor(const Request& request) {
  if (request.guidance != Guidance::kNone)
    return guided_lanes_[guided_calls_++ % guided_lanes_.size()];
  return request.score_from ? scoring_lane_ : plain_lane_;
}

void Generator::Read(const v1::GenerateRequest& request, const std::shared_ptr<Call>& call) {
  if (const absl::Status wanted = call->Wanted(); !wanted.ok()) return call->End(wanted);
  absl::StatusOr<Work> work = ReadRequest(model_, request);
  if (!work.ok()) return call->End(work.status());
  TaskQueue& lane = LaneFor(work->request);
  lane.Post([call, &lane, work = std::make_shared<Work>(*std::move(work))] {
    call->Submit(std::move(*work), lane);
  });
}

}  // namespace weft
