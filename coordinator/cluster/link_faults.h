#pragma once

#include <set>
#include <utility>

#include "coordinator/cluster/membership.h"

namespace weft {

// Remembers the links that have failed their checks, and says what to try next.
class LinkFaults {
 public:
  enum class Remedy { kRetry, kRelay, kNone };

  // `may_relay` is for a link that did not get as far as carrying its checked payload.
  Remedy Record(const Member& from, const Member& to, bool may_relay) {
    const Link link = {from.incarnation, to.incarnation};
    // One end may just have died, or a network that has worked may heal.
    const bool is_first = failed_.insert(link).second;
    if (may_relay && !(is_first && from.has_served && to.has_served) &&
        relayed_.insert(link).second) {
      return Remedy::kRelay;
    }
    return is_first ? Remedy::kRetry : Remedy::kNone;
  }

  // An epoch has served, so any later fault is a new one.
  void Forgive() { failed_.clear(); }

  bool IsRelayed(const Member& from, const Member& to) const {
    return relayed_.contains({from.incarnation, to.incarnation});
  }

 private:
  using Link = std::pair<Incarnation, Incarnation>;

  std::set<Link> failed_;
  std::set<Link> relayed_;
};

}  // namespace weft
