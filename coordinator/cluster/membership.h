#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/clock.h"
#include "coordinator/cluster/worker_channel.h"
#include "weft/internal/control.pb.h"
#include "weft/v1/cluster.pb.h"

namespace weft {

// Never reused: a worker that joins again is a new member, so nothing it said before can count.
using Incarnation = uint64_t;

struct Member {
  Incarnation incarnation = 0;
  internal::Hello hello;
  std::shared_ptr<WorkerChannel> channel;
  internal::Speeds speeds;
  internal::Heartbeat heartbeat;
  internal::Transport transport = internal::TRANSPORT_GRPC;  // To the next stage or its owner.
  Time joined;
  Time lease_end;
  bool has_model = false;
  bool has_served = false;
  bool is_draining = false;

  bool on_gpu() const { return !hello.gpu().empty(); }
  // Workers that agree in this compute the same bits.
  const std::string& DeviceKind() const { return on_gpu() ? hello.gpu() : hello.device(); }
  // "worker NAME at ADDRESS", for messages.
  std::string Label() const;
  v1::Worker Describe() const;
};

// Workers of one host are neighbours. Shorter names go first, so that local-2 precedes local-10.
inline auto RankOfWorker(std::string_view host, std::string_view name) {
  return std::tuple(host, name.size(), name);
}

// The workers that have joined, their leases, and the epoch.
class Membership {
 public:
  explicit Membership(Duration lease) : lease_(lease) {}

  Member& Join(internal::Hello hello, std::shared_ptr<WorkerChannel> channel, Time now);
  void Remove(Incarnation incarnation) { members_.erase(incarnation); }

  // A member keeps its address in memory until it is removed.
  Member* Find(Incarnation incarnation);
  // By RankOfWorker.
  std::vector<const Member*> InStageOrder() const;

  void Renew(Member& member, Time now) const { member.lease_end = now + lease_; }
  void RenewAll(Time now);
  std::vector<Incarnation> Expired(Time now) const;
  // Those that joined before then, and have yet to say whether they have the model.
  std::vector<Incarnation> Unchecked(Time since) const;
  std::vector<Incarnation> Draining() const;

  uint64_t epoch() const { return epoch_; }
  uint64_t RaiseEpoch() { return ++epoch_; }

 private:
  std::vector<Incarnation> Those(absl::FunctionRef<bool(const Member&)> are) const;

  const Duration lease_;
  std::map<Incarnation, Member> members_;
  Incarnation last_incarnation_ = 0;
  uint64_t epoch_ = 0;
};

}  // namespace weft
