#include "worker/worker.h"

#include <sysexits.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "base/host.h"
#include "base/log.h"
#include "base/status.h"
#include "base/stop.h"
#include "proto/rpc.h"
#include "proto/spans.h"
#include "proto/stream_pump.h"
#include "weft/internal/control.grpc.pb.h"
#include "worker/link/grpc_link.h"
#include "worker/link/nccl_host.h"
#include "worker/measure/link_probe.h"
#include "worker/measure/speed.h"
#include "worker/shard_runner.h"

namespace weft {
namespace {

constexpr Duration kHeartbeatInterval = std::chrono::milliseconds(250);
constexpr Duration kJoinInterval = std::chrono::milliseconds(300);

// One incarnation: a call to the coordinator, and whatever the worker holds during it.
class Incarnation {
 public:
  Incarnation(const WorkerOptions& options, Device& device, const GrpcListener& listener,
              std::string control_host, internal::Hello hello, std::stop_token stop)
      : options_(options),
        device_(device),
        listener_(listener),
        control_host_(std::move(control_host)),
        hello_(std::move(hello)),
        stop_(std::move(stop)) {}

  // Returns why the call ended.
  absl::Status Run() {
    internal::WorkerMessage greeting;
    *greeting.mutable_hello() = hello_;
    pump_.Send(std::move(greeting));
    const auto stub = internal::Control::NewStub(OpenChannel(options_.coordinator));
    grpc::ClientContext context;
    const auto attachment = pump_.Attach(context);
    const std::jthread heart([&](const std::stop_token& ended) {
      while (SleepUnlessStopped(kHeartbeatInterval, ended)) Beat();
    });
    const std::stop_callback leave(stop_, [&] { GiveNotice(); });
    const auto stream = stub->Attach(&context);

    pump_.Run(*stream, [&](internal::CoordinatorMessage message) { Obey(std::move(message)); });
    Replace(nullptr);
    return FromGrpc(stream->Finish());
  }

  const std::optional<std::string>& dismissal() const { return dismissal_; }
  const std::optional<internal::Welcome>& welcome() const { return welcome_; }

 private:
  struct Release {
    Time start;
    Duration timeout;
  };

  void Obey(internal::CoordinatorMessage message) {
    switch (message.message_case()) {
      case internal::CoordinatorMessage::kWelcome:
        if (!welcome_) Answer(welcome_.emplace(message.welcome()));
        break;
      case internal::CoordinatorMessage::kAssignment:
        has_share_ = true;
        if (model_) Start(std::move(*message.mutable_assignment()));
        break;
      case internal::CoordinatorMessage::kPlan:
        if (runner_) runner_->Enqueue(std::move(*message.mutable_plan()));
        break;
      case internal::CoordinatorMessage::kRelease:
        Replace(nullptr);
        break;
      case internal::CoordinatorMessage::kDismissal:
        dismissal_ = message.dismissal().reason();
        pump_.Cancel();
        break;
      case internal::CoordinatorMessage::kLinkProbe:
        Probe(message.link_probe());
        break;
      case internal::CoordinatorMessage::MESSAGE_NOT_SET:
        break;
    }
  }

  void Answer(const internal::Welcome& welcome) {
    SetTracing(traces_ = welcome.trace());
    internal::WorkerMessage answer;
    internal::ModelCheck& check = *answer.mutable_model_check();
    check.set_error(Message(Prepare(welcome, *check.mutable_speeds())));
    pump_.Send(std::move(answer));
  }

  absl::Status Prepare(const internal::Welcome& welcome, internal::Speeds& speeds) {
    WEFT_ASSIGN_OR_RETURN(CheckedModel model,
                          CheckedModel::Open(welcome, options_.model, options_.coordinator, stop_));
    WEFT_RETURN_IF_ERROR(device_.Prepare(model.spec()));
    if (const Duration duration = FromSeconds(welcome.measure_seconds()); duration > Duration()) {
      WEFT_ASSIGN_OR_RETURN(speeds, MeasureSpeeds(device_, model.spec(), hello_, duration));
    }
    model_ = std::move(model);
    return absl::OkStatus();
  }

  // A link that cannot be timed is left to the check at the start of an epoch.
  void Probe(internal::LinkProbe probe) {
    Resolve(*probe.mutable_address());
    const absl::StatusOr<Address> peer = Address::Parse(probe.address());
    const absl::StatusOr<internal::LinkSpeed> speed =
        peer.ok() ? ProbeLink({*peer, options_.coordinator.tls}, probe.bytes(), stop_)
                  : peer.status();
    if (!speed.ok()) {
      LogWarning("cannot time the link to {}: {}", probe.address(), Message(speed.status()));
    }
    internal::WorkerMessage answer;
    *answer.mutable_link_speed() = speed.value_or(internal::LinkSpeed());
    pump_.Send(std::move(answer));
  }

  // A wildcard in another worker's address stands for the coordinator's host.
  void Resolve(std::string& address) const {
    absl::StatusOr<Address> parsed = Address::Parse(address);
    if (!parsed.ok() || !parsed->IsWildcard()) return;
    parsed->host = options_.coordinator.address.host;
    address = parsed->ToString();
  }

  void Start(internal::Assignment assignment) {
    if (assignment.has_next()) Resolve(*assignment.mutable_next()->mutable_address());
    if (assignment.has_owner()) {
      Resolve(*assignment.mutable_owner()->mutable_to()->mutable_address());
    }
    for (internal::ExpertPeer& peer : *assignment.mutable_expert_workers()) {
      Resolve(*peer.mutable_to()->mutable_address());
    }
    std::string nccl_host = ChooseNcclHost(control_host_, listener_.address, assignment);
    // The old shard goes first: there may not be memory for both.
    Replace(nullptr);
    Replace(std::make_unique<ShardRunner>(
        std::move(assignment), device_, *model_, shelves_, *listener_.links, std::move(nccl_host),
        [this](internal::WorkerMessage report) { pump_.Send(std::move(report)); }));
  }

  // Heartbeats go on while the old runner stops, which one that is stuck never does.
  void Replace(std::unique_ptr<ShardRunner> runner) {
    std::unique_lock lock(mutex_);
    runner_.swap(runner);
    if (!runner) return;
    release_ = {Clock::now(), runner->timeout()};
    lock.unlock();
    runner.reset();
    lock.lock();
    release_.reset();
  }

  // One that has never had a share is of no consequence, and just goes.
  void GiveNotice() {
    if (!has_share_) return pump_.Cancel();
    if (!options_.local) {
      LogInfo("draining: it exits once the others have its share, or else when no request is open");
    }
    leave_by_ = Clock::now() + options_.drain_timeout;
    internal::WorkerMessage message;
    message.mutable_notice();
    pump_.Send(std::move(message));
  }

  void Beat() {
    const Time now = Clock::now();
    if (now > leave_by_.load()) pump_.Cancel();
    internal::WorkerMessage message;
    if (traces_) {
      *message.mutable_spans() = CollectSpans();
      pump_.Send(message);
    }
    const std::lock_guard lock(mutex_);
    *message.mutable_heartbeat() = runner_ ? runner_->Heartbeat() : internal::Heartbeat();
    if (release_) {
      message.mutable_heartbeat()->set_releasing_seconds(ToSeconds(now - release_->start));
      if (now > release_->start + release_->timeout) {
        LogError("its computing has been stuck for {} s, and only exiting frees the device",
                 ToSeconds(release_->timeout));
        std::_Exit(EX_TEMPFAIL);
      }
    }
    pump_.Send(std::move(message));
  }

  const WorkerOptions& options_;
  Device& device_;
  const GrpcListener& listener_;
  const std::string control_host_;  // This end of the connection to the coordinator.
  const internal::Hello hello_;
  const std::stop_token stop_;
  StreamPump<internal::WorkerMessage, internal::CoordinatorMessage> pump_;
  std::optional<internal::Welcome> welcome_;
  std::atomic<bool> traces_ = false;
  std::atomic<bool> has_share_ = false;
  std::atomic<Time> leave_by_ = Time::max();
  std::optional<CheckedModel> model_;
  Shelves shelves_;
  std::mutex mutex_;  // Held to change these two, and to use them from the heartbeat's thread.
  std::unique_ptr<ShardRunner> runner_;
  std::optional<Release> release_;
  std::optional<std::string> dismissal_;
};

internal::Hello MakeHello(const WorkerOptions& options, const DeviceFacts& device,
                          const Address& listening, const std::string& local_host) {
  Address advertised = options.advertise.value_or(listening);
  const bool beside_coordinator = IsLoopback(local_host);
  if (advertised.IsWildcard() && !beside_coordinator) advertised.host = local_host;
  if (advertised.port == 0) advertised.port = listening.port;
  char host[256] = {};
  gethostname(host, sizeof host - 1);

  internal::Hello hello;
  hello.set_protocol_version(internal::PROTOCOL_VERSION);
  hello.set_name(options.name.empty() ? fmt::format("{}/{}", host, getpid()) : options.name);
  hello.set_host(host);
  hello.set_boot_id(BootId());
  hello.set_pid(getpid());
  hello.set_address(advertised.ToString());
  hello.set_device(device.name);
  hello.set_gpu(device.gpu);
  hello.set_gpu_uuid(device.gpu_uuid);
  hello.set_memory_bytes(options.memory_bytes.value_or(device.memory_bytes));
  hello.set_host_memory_bytes(options.host_memory_bytes.value_or(device.host_memory_bytes));
  hello.set_threads(device.processor.threads);
  hello.set_spare(options.spare);
  hello.set_local(options.local);
  return hello;
}

absl::StatusOr<GrpcListener> Listen(const WorkerOptions& options, const std::string& local_host) {
  // The children of a coordinator that listens on every interface do the same.
  const Address& coordinator = options.coordinator.address;
  const Address address =
      options.listen.value_or(Address{coordinator.IsWildcard() ? coordinator.host : local_host, 0});
  if (!IsLoopback(address.host) && !options.coordinator.tls.enabled() && !options.insecure) {
    return InvalidArgument(
        "it would take links on {} from anyone: give --certs (see `weft certs`), or --insecure on "
        "a network that you trust",
        address.host);
  }
  return ListenForGrpcLinks(address, options.coordinator);
}

}  // namespace

absl::Status RunWorker(const WorkerOptions& options, const std::stop_token& stop) {
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<Device> device, OpenDevice(options.device));
  const std::string coordinator = options.coordinator.address.ToString();
  std::optional<GrpcListener> listener;
  std::string last_complaint;
  Duration patience = options.exit_after.value_or(Duration());
  Time alone_since = Clock::now();
  do {
    // The coordinator's name may not resolve until it has started.
    const absl::StatusOr<std::string> local_host = LocalHostToward(options.coordinator.address);
    absl::Status ended = local_host.status();
    if (local_host.ok()) {
      if (!listener) {
        WEFT_ASSIGN_OR_RETURN(listener, Listen(options, *local_host));
      }
      Incarnation incarnation(options, *device, *listener, *local_host,
                              MakeHello(options, device->facts(), listener->address, *local_host),
                              stop);
      ended = incarnation.Run();
      if (const std::optional<std::string>& reason = incarnation.dismissal()) {
        return reason->empty() ? absl::OkStatus() : FailedPrecondition("{}", *reason);
      }
      if (const std::optional<internal::Welcome>& welcome = incarnation.welcome()) {
        patience = options.exit_after.value_or(FromSeconds(welcome->exit_after_seconds()));
        alone_since = Clock::now();
      } else if (absl::IsUnavailable(ended)) {
        WEFT_RETURN_IF_ERROR(DiagnoseTls(options.coordinator));
      }
    }
    if (stop.stop_requested()) break;
    if (absl::IsPermissionDenied(ended)) return ended;
    if (patience > Duration() && Clock::now() > alone_since + patience) {
      return Unavailable("there has been no coordinator at {} for {} s ({})", coordinator,
                         ToSeconds(patience), Message(ended));
    }
    if (std::exchange(last_complaint, Message(ended)) != Message(ended)) {
      LogInfo("waiting for a coordinator at {} ({})", coordinator, Message(ended));
    }
  } while (SleepUnlessStopped(kJoinInterval, stop));
  return absl::OkStatus();
}

}  // namespace weft
