#include "coordinator/cluster/membership.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "fmt/core.h"

namespace weft {

std::string Member::Label() const {
  return fmt::format("worker {} at {}", hello.name(), hello.address());
}

v1::Worker Member::Describe() const {
  v1::Worker worker;
  worker.set_name(hello.name());
  worker.set_address(hello.address());
  worker.set_host(hello.host());
  worker.set_pid(hello.pid());
  worker.set_device(hello.device());
  worker.set_gpu(hello.gpu());
  worker.set_threads(hello.threads());
  worker.set_spare(hello.spare());
  worker.set_draining(is_draining);
  worker.set_memory_bytes(hello.memory_bytes());
  worker.set_host_memory_bytes(hello.host_memory_bytes());
  worker.set_multiply_adds_per_second(speeds.device().multiply_adds_per_second());
  worker.set_bytes_per_second(speeds.device().bytes_per_second());
  return worker;
}

Member& Membership::Join(internal::Hello hello, std::shared_ptr<WorkerChannel> channel, Time now) {
  Member& member = members_[++last_incarnation_];
  member = {last_incarnation_, std::move(hello), std::move(channel)};
  member.joined = now;
  Renew(member, now);
  return member;
}

Member* Membership::Find(Incarnation incarnation) {
  const auto entry = members_.find(incarnation);
  return entry == members_.end() ? nullptr : &entry->second;
}

std::vector<const Member*> Membership::InStageOrder() const {
  std::vector<const Member*> ordered;
  for (const auto& [incarnation, member] : members_) ordered.push_back(&member);
  std::ranges::stable_sort(ordered, {}, [](const Member* member) {
    return RankOfWorker(member->hello.host(), member->hello.name());
  });
  return ordered;
}

void Membership::RenewAll(Time now) {
  for (auto& [incarnation, member] : members_) Renew(member, now);
}

std::vector<Incarnation> Membership::Those(absl::FunctionRef<bool(const Member&)> are) const {
  std::vector<Incarnation> found;
  for (const auto& [incarnation, member] : members_) {
    if (are(member)) found.push_back(incarnation);
  }
  return found;
}

std::vector<Incarnation> Membership::Expired(Time now) const {
  return Those([&](const Member& member) { return member.lease_end <= now; });
}

std::vector<Incarnation> Membership::Unchecked(Time since) const {
  return Those([&](const Member& member) { return !member.has_model && member.joined < since; });
}

std::vector<Incarnation> Membership::Draining() const {
  return Those([](const Member& member) { return member.is_draining; });
}

}  // namespace weft
