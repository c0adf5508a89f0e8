#include "coordinator/api/relay.h"

#include <array>
#include <map>
#include <mutex>

#include "proto/rpc.h"
#include "proto/stream_pump.h"
#include "weft/internal/link.grpc.pb.h"

namespace weft {
namespace {

using internal::ParcelMessage;

class RelayService final : public internal::Peer::Service {
 public:
  explicit RelayService(const Access& access) : access_(access) {}

  grpc::Status Carry(grpc::ServerContext* context,
                     grpc::ServerReaderWriter<ParcelMessage, ParcelMessage>* stream) override {
    if (const absl::Status refusal = access_.AdmitWorker(CallerOf(*context)); !refusal.ok()) {
      return ToGrpc(refusal);
    }
    const std::string key = HeaderOf(*context, kLinkKeyHeader);
    const auto [splice, side] = Meet(key);
    Pump& own = (*splice)[side];
    Pump& other = (*splice)[1 - side];
    const auto attachment = own.Attach(*context);
    own.Run(*stream, [&](ParcelMessage parcel) { other.Send(std::move(parcel)); });
    other.Cancel();
    const std::lock_guard lock(mutex_);
    half_open_.erase(key);
    return grpc::Status::OK;
  }

 private:
  using Pump = StreamPump<ParcelMessage, ParcelMessage>;
  using Splice = std::array<Pump, 2>;

  // What the first end sends waits in the second's pump until that has come.
  std::pair<std::shared_ptr<Splice>, int> Meet(const std::string& key) {
    const std::lock_guard lock(mutex_);
    if (auto first = half_open_.extract(key)) return {first.mapped(), 1};
    return {half_open_[key] = std::make_shared<Splice>(), 0};
  }

  const Access& access_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Splice>> half_open_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeRelayService(const Access& access) {
  return std::make_unique<RelayService>(access);
}

}  // namespace weft
