#include "worker/link/grpc_link.h"

#include <algorithm>
#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/mailbox.h"
#include "base/status.h"
#include "kernels/backend.h"
#include "proto/rpc.h"
#include "proto/stream_pump.h"
#include "weft/internal/link.grpc.pb.h"
#include "worker/measure/link_probe.h"

namespace weft {
namespace {

using internal::ParcelMessage;

// A parcel this small fits the socket's buffer, and is a decode step's, where latency is all.
constexpr size_t kUrgentBytes = 64 << 10;
// The relay shares its port with clients, whose messages have a limit.
constexpr size_t kMostRelayedBytes = 4 << 20;

// What a link shares with the thread that serves its call.
struct Endpoint {
  template <typename Stream>
  void Serve(Stream& stream) {
    std::string pieces;
    pump.Run(stream, [&](ParcelMessage message) {
      if (message.piece().empty()) return inbox.Push(std::move(message));
      pieces += message.piece();
      if (!message.is_last_piece()) return;
      message.ParseFromString(std::exchange(pieces, {}))
          ? inbox.Push(std::move(message))
          : End(DataLoss("a parcel's pieces do not fit together"));
    });
  }

  void SendInPieces(std::string_view bytes) {
    while (!bytes.empty()) {
      ParcelMessage message;
      message.mutable_piece()->assign(bytes.substr(0, kMostRelayedBytes));
      bytes.remove_prefix(message.piece().size());
      message.set_is_last_piece(bytes.empty());
      pump.Send(std::move(message));
    }
  }

  void End(absl::Status cause) {
    inbox.Close(std::move(cause));
    end.request_stop();
  }

  StreamPump<ParcelMessage, ParcelMessage> pump;
  Mailbox<ParcelMessage> inbox;
  std::stop_source end;
};

bool StartsWith(const ParcelMessage& message, std::span<const Parcel::Tensor> tensors) {
  return std::ssize(tensors) <= message.tensors_size() &&
         std::equal(tensors.begin(), tensors.end(), message.tensors().begin(),
                    [](const Parcel::Tensor& wanted, const internal::TensorMessage& got) {
                      return wanted.name == got.name() && wanted.bytes.size() == got.data().size();
                    });
}

absl::Status CopyOut(const Parcel& parcel, const Parcel::Tensor& tensor, std::string& data) {
  data.resize(tensor.bytes.size());
  const std::span host = std::as_writable_bytes(std::span(data));
  if (tensor.on_device) return parcel.backend->Download(tensor.bytes.data(), host);
  std::copy(tensor.bytes.begin(), tensor.bytes.end(), host.begin());
  return absl::OkStatus();
}

void CopyIn(const ParcelMessage& message, std::span<const Parcel::Tensor> tensors,
            Backend* backend) {
  for (int i = 0; i < std::ssize(tensors); ++i) {
    const std::span host = std::as_bytes(std::span(message.tensors(i).data()));
    if (tensors[i].on_device) {
      backend->Upload(host, tensors[i].bytes.data());
    } else {
      std::copy(host.begin(), host.end(), tensors[i].bytes.begin());
    }
  }
}

class GrpcLink final : public Link {
 public:
  GrpcLink(const internal::Neighbour& peer, std::shared_ptr<Endpoint> endpoint)
      : peer_(peer), label_(Label(peer)), endpoint_(std::move(endpoint)) {}

  ~GrpcLink() override { Abort(); }

  absl::Status Send(const Parcel& parcel) override {
    ParcelMessage message;
    message.set_step(parcel.step);
    for (const Parcel::Tensor& tensor : parcel.tensors) {
      internal::TensorMessage& added = *message.add_tensors();
      added.set_name(std::string(tensor.name));
      WEFT_RETURN_IF_ERROR(CopyOut(parcel, tensor, *added.mutable_data()));
    }
    if (const size_t bytes = message.ByteSizeLong(); bytes <= kUrgentBytes) {
      endpoint_->pump.SendUrgently(std::move(message));
    } else if (peer_.relayed() && bytes > kMostRelayedBytes) {
      endpoint_->SendInPieces(message.SerializeAsString());
    } else {
      endpoint_->pump.Send(std::move(message));
    }
    return absl::OkStatus();
  }

  absl::Status Receive(const Parcel& parcel, Duration timeout) override {
    WEFT_RETURN_IF_ERROR(AwaitNext(timeout));
    if (!next_) return DeadlineExceeded("{}: nothing came for {} s", label_, ToSeconds(timeout));
    const ParcelMessage message = *std::exchange(next_, std::nullopt);
    if (message.step() != parcel.step || message.tensors_size() != std::ssize(parcel.tensors) ||
        !StartsWith(message, parcel.tensors)) {
      return UnexpectedParcel(peer_, message.step(), parcel.step);
    }
    CopyIn(message, parcel.tensors, parcel.backend);
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<uint64_t>> Peek(std::span<const Parcel::Tensor> start,
                                               Duration timeout) override {
    WEFT_RETURN_IF_ERROR(AwaitNext(timeout));
    if (!next_) return std::nullopt;
    if (!StartsWith(*next_, start)) return UnexpectedParcel(peer_, next_->step(), next_->step());
    CopyIn(*next_, start, nullptr);
    return next_->step();
  }

  bool buffers() const override { return true; }

  void Abort() override {
    endpoint_->End(Cancelled("aborted"));
    endpoint_->pump.Cancel();
  }

  std::stop_token ended() const override { return endpoint_->end.get_token(); }
  absl::Status status() const override { return Annotate(endpoint_->inbox.status(), label_); }

 private:
  // If nothing comes in time, `next_` stays empty.
  absl::Status AwaitNext(Duration timeout) {
    if (next_) return absl::OkStatus();
    absl::StatusOr<std::optional<ParcelMessage>> next =
        endpoint_->inbox.Pop(timeout > Duration::zero() ? Clock::now() + timeout : kAtOnce);
    if (!next.ok()) return Annotate(next.status(), label_);
    next_ = *std::move(next);
    return absl::OkStatus();
  }

  const internal::Neighbour peer_;
  const std::string label_;
  const std::shared_ptr<Endpoint> endpoint_;
  std::optional<ParcelMessage> next_;  // Out of the inbox, but not yet received.
};

void Call(const Remote& server, const std::string& key, Endpoint& endpoint) {
  const auto stub = internal::Peer::NewStub(OpenChannel(server));
  grpc::ClientContext context;
  context.AddMetadata(kLinkKeyHeader, key);
  const auto attachment = endpoint.pump.Attach(context);
  const auto stream = stub->Carry(&context);
  endpoint.Serve(*stream);
  endpoint.End(Unavailable("closed ({})", stream->Finish().error_message()));
}

class GrpcLinkFactory final : public LinkFactory, private internal::Peer::Service {
 public:
  explicit GrpcLinkFactory(Remote coordinator) : coordinator_(std::move(coordinator)) {}

  ~GrpcLinkFactory() override {
    if (server_.server) server_.Stop();
  }

  absl::StatusOr<Address> Listen(const Address& address) {
    grpc::Service* const services[] = {this, echo_.get()};
    WEFT_ASSIGN_OR_RETURN(server_, StartServer({address, coordinator_.tls}, services));
    return server_.address;
  }

  absl::StatusOr<std::unique_ptr<Link>> Dial(const internal::Neighbour& peer) override {
    if (peer.relayed()) return Connect(coordinator_, peer);
    WEFT_ASSIGN_OR_RETURN(const Address address, Address::Parse(peer.address()));
    return Connect({address, coordinator_.tls}, peer);
  }

  std::unique_ptr<Link> Accept(const internal::Neighbour& peer) override {
    if (peer.relayed()) return Connect(coordinator_, peer);
    auto endpoint = std::make_shared<Endpoint>();
    const std::lock_guard lock(mutex_);
    std::erase_if(expected_, [](const auto& entry) { return entry.second.expired(); });
    expected_[peer.link_key()] = endpoint;
    changed_.notify_all();
    return std::make_unique<GrpcLink>(peer, endpoint);
  }

 private:
  std::unique_ptr<Link> Connect(const Remote& server, const internal::Neighbour& peer) {
    auto endpoint = std::make_shared<Endpoint>();
    const std::lock_guard lock(mutex_);
    std::erase_if(calls_, [](const std::future<void>& call) {
      return call.wait_for(Duration::zero()) == std::future_status::ready;
    });
    calls_.push_back(std::async(std::launch::async,
                                [=, key = peer.link_key()] { Call(server, key, *endpoint); }));
    return std::make_unique<GrpcLink>(peer, endpoint);
  }

  grpc::Status Carry(grpc::ServerContext* context,
                     grpc::ServerReaderWriter<ParcelMessage, ParcelMessage>* stream) override {
    const std::shared_ptr<Endpoint> endpoint = Claim(*context);
    if (endpoint == nullptr) return ToGrpc(NotFound("the worker there expects no such link"));
    const auto attachment = endpoint->pump.Attach(*context);
    endpoint->Serve(*stream);
    endpoint->End(Unavailable("closed"));
    return grpc::Status::OK;
  }

  // A peer may call before this worker has its own assignment, so an unknown key gets some time.
  std::shared_ptr<Endpoint> Claim(const grpc::ServerContext& context) {
    const std::string key = HeaderOf(context, kLinkKeyHeader);
    if (key.empty()) return nullptr;
    std::unique_lock lock(mutex_);
    for (const Time deadline = Clock::now() + std::chrono::minutes(1);
         Clock::now() < deadline && !context.IsCancelled();) {
      if (changed_.wait_for(lock, std::chrono::milliseconds(100),
                            [&] { return expected_.contains(key); })) {
        return expected_.extract(key).mapped().lock();
      }
    }
    return nullptr;
  }

  const Remote coordinator_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::weak_ptr<Endpoint>> expected_;
  // A cancelled call that was writing to a frozen peer lasts until its keepalive fails, and the
  // next epoch must not wait for that.
  std::vector<std::future<void>> calls_;
  const std::unique_ptr<grpc::Service> echo_ = MakeEchoService();
  RunningServer server_;
};

}  // namespace

absl::StatusOr<GrpcListener> ListenForGrpcLinks(const Address& address, const Remote& coordinator) {
  auto links = std::make_unique<GrpcLinkFactory>(coordinator);
  WEFT_ASSIGN_OR_RETURN(Address bound, links->Listen(address));
  return GrpcListener{std::move(links), std::move(bound)};
}

}  // namespace weft
