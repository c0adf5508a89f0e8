#include "worker/measure/link_probe.h"

#include <algorithm>
#include <vector>

#include "base/clock.h"
#include "base/status.h"
#include "proto/rpc.h"
#include "weft/internal/link.grpc.pb.h"

namespace weft {
namespace {

using internal::TensorMessage;

constexpr Duration kProbeTimeout = std::chrono::seconds(2);
constexpr size_t kMostEmptyTrips = 15;
constexpr int kMostFullTrips = 6;

class EchoService final : public internal::Echo::Service {
  grpc::Status Answer(grpc::ServerContext*,
                      grpc::ServerReaderWriter<TensorMessage, TensorMessage>* stream) override {
    for (TensorMessage message; stream->Read(&message) && stream->Write({});) continue;
    return grpc::Status::OK;
  }
};

}  // namespace

std::unique_ptr<grpc::Service> MakeEchoService() { return std::make_unique<EchoService>(); }

absl::StatusOr<internal::LinkSpeed> ProbeLink(const Remote& peer, int64_t bytes,
                                              const std::stop_token& stop) {
  const auto stub = internal::Echo::NewStub(OpenChannel(peer));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kProbeTimeout);
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  const auto stream = stub->Answer(&context);

  // A call that fails does so for good, which Finish reports.
  bool answered = false;
  const auto round_trip = [&](int64_t size) {
    TensorMessage message;
    message.mutable_data()->resize(size);
    const Time start = Clock::now();
    answered = stream->Write(message) && stream->Read(&message);
    return ToSeconds(Clock::now() - start);
  };
  std::vector<double> empty;
  const Time enough = Clock::now() + kProbeTimeout / 4;
  do {
    empty.push_back(round_trip(0));
  } while (empty.size() < kMostEmptyTrips && Clock::now() < enough);
  const bool reachable = answered;
  std::ranges::sort(empty);
  const double usual = empty[empty.size() / 2];
  // The first opens the flow-control windows. On a link too slow for more it has to do, finished
  // or not: such a link must not pass for a usual one.
  double full = round_trip(bytes);
  for (int trip = 1; trip < kMostFullTrips && (trip == 1 || Clock::now() < enough); ++trip) {
    if (const double seconds = round_trip(bytes); answered) full = std::min(full, seconds);
  }
  stream->WritesDone();
  const absl::Status ended = FromGrpc(stream->Finish());
  if (!ended.ok() && !(reachable && absl::IsDeadlineExceeded(ended))) return ended;

  internal::LinkSpeed speed;
  speed.set_latency_seconds(usual / 2);
  speed.set_bytes_per_second(bytes / std::max(full - usual, full / 10));
  return speed;
}

}  // namespace weft
