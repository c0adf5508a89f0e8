#include "worker/weights/tensors_client.h"

#include <xxhash.h>

#include <deque>
#include <thread>

#include "absl/functional/function_ref.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/status.h"
#include "base/units.h"
#include "grpcpp/completion_queue.h"
#include "proto/rpc.h"
#include "weft/internal/weights.grpc.pb.h"

namespace weft {
namespace {

constexpr std::chrono::seconds kAnswerTimeout{60};
constexpr std::chrono::milliseconds kFetchPollInterval{50};
constexpr std::chrono::milliseconds kRedialPause{200};

// Left to itself, gRPC buffers a hundred megabytes for a reader whose disk is slower than the
// network. So pieces are asked for in batches, and only this far ahead: 1 GB/s at a round trip of
// 12 ms.
constexpr int64_t kBytesAhead = 12 * kMiB;
constexpr int64_t kBatchBytes = 2 * kMiB;

}  // namespace

absl::StatusOr<internal::ModelHeader> FetchHeader(const Remote& coordinator, const std::string& key,
                                                  const std::stop_token& stop) {
  const auto stub = internal::Tensors::NewStub(OpenChannel(coordinator));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kAnswerTimeout);
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  internal::HeaderRequest request;
  request.set_key(key);
  internal::ModelHeader header;
  WEFT_RETURN_IF_ERROR(Annotate(FromGrpc(stub->GetHeader(&context, request, &header)),
                                "cannot fetch the model's header"));
  return header;
}

// It is asynchronous so that several can be under way, and a wait can be given up.
class PieceStream::Call {
 public:
  using Patience = absl::FunctionRef<absl::Status()>;

  Call(internal::Tensors::Stub& stub, const internal::FetchRequest& request)
      : unread_(request.ranges_size()),
        reader_(stub.AsyncFetch(&context_, request, &queue_, this)) {}

  ~Call() {
    context_.TryCancel();
    if (starting_) Await([] { return absl::OkStatus(); });
  }

  bool done() const { return unread_ == 0; }

  // Not after an error.
  absl::Status Read(Patience patience, internal::Piece& piece) {
    if (std::exchange(starting_, false)) Await(patience);
    --unread_;
    reader_->Read(&piece, this);
    if (Await(patience)) return given_up_;

    grpc::Status status;
    reader_->Finish(&status, this);
    Await(patience);
    WEFT_RETURN_IF_ERROR(given_up_);
    return status.ok() ? DataLoss("the coordinator sent too few pieces") : FromGrpc(status);
  }

 private:
  // Whether the operation succeeded.
  bool Await(Patience patience) {
    void* tag = nullptr;
    bool succeeded = false;
    while (
        queue_.AsyncNext(&tag, &succeeded, std::chrono::system_clock::now() + kFetchPollInterval) ==
        grpc::CompletionQueue::TIMEOUT) {
      given_up_.Update(patience());
      if (!given_up_.ok()) context_.TryCancel();
    }
    return succeeded;
  }

  int unread_;
  bool starting_ = true;  // That is the only operation that outlives a method.
  absl::Status given_up_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::ClientAsyncReader<internal::Piece>> reader_;
};

struct PieceStream::Connection {
  std::unique_ptr<internal::Tensors::Stub> stub;
  int asked = 0;  // Of the stream's ranges.
  int64_t awaited_bytes = 0;
  std::deque<Call> calls;
};

PieceStream::PieceStream(Remote coordinator, internal::FetchRequest request)
    : coordinator_(std::move(coordinator)), request_(std::move(request)) {}

PieceStream::~PieceStream() = default;

absl::Status PieceStream::Next(const LoadObserver& fetched, internal::Piece& piece) {
  WEFT_CHECK(answered_ < request_.ranges_size());
  const Time deadline = Clock::now() + kAnswerTimeout;
  absl::Status broken;
  const auto patience = [&] {
    if (Clock::now() < deadline) return fetched(0);
    return DeadlineExceeded("nothing has come for {} s{}{}", kAnswerTimeout.count(),
                            broken.ok() ? "" : ": ", Message(broken));
  };
  while (true) {
    AskAhead();
    absl::Status status = connection_->calls.front().Read(patience, piece);
    if (status.ok()) status = Check(piece);
    if (status.ok()) break;

    connection_.reset();
    const std::string failure = "cannot fetch " + request_.ranges(answered_).tensor();
    if (!absl::IsUnavailable(status)) return Annotate(status, failure);
    if (broken.ok()) LogWarning("{}, and will try again: {}", failure, Message(status));
    broken = status;
    std::this_thread::sleep_for(kRedialPause);
    WEFT_RETURN_IF_ERROR(Annotate(patience(), failure));
  }
  ++answered_;
  connection_->awaited_bytes -= std::ssize(piece.data());
  if (connection_->calls.front().done()) connection_->calls.pop_front();
  return fetched(std::ssize(piece.data()));
}

void PieceStream::AskAhead() {
  if (!connection_) {
    connection_ = std::make_unique<Connection>();
    connection_->stub = internal::Tensors::NewStub(OpenChannel(coordinator_));
    connection_->asked = answered_;
  }
  auto& [stub, asked, awaited_bytes, calls] = *connection_;
  while (asked < request_.ranges_size() && awaited_bytes < kBytesAhead) {
    internal::FetchRequest batch;
    batch.set_key(request_.key());
    batch.set_hashes_only(request_.hashes_only());
    const int64_t full = awaited_bytes + kBatchBytes;
    while (asked < request_.ranges_size() && awaited_bytes < full) {
      const internal::TensorRange& range = *batch.add_ranges() = request_.ranges(asked++);
      if (!request_.hashes_only()) awaited_bytes += range.bytes();
    }
    calls.emplace_back(*stub, batch);
  }
}

absl::Status PieceStream::Check(const internal::Piece& piece) const {
  const std::string& data = piece.data();
  if (request_.hashes_only() || (std::ssize(data) == request_.ranges(answered_).bytes() &&
                                 XXH3_64bits(data.data(), data.size()) == piece.hash())) {
    return absl::OkStatus();
  }
  return Unavailable("it was damaged on the way");
}

}  // namespace weft
