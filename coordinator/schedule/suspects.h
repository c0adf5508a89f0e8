#pragma once

#include <map>
#include <set>

#include "coordinator/schedule/request.h"

namespace weft {

// Finds a request that keeps killing workers. One gets a strike for each failure that it is being
// computed in, and is cleared by any progress. Those with several run one at a time, so that the
// innocent do not share the last strikes with the culprit.
class Suspects {
 public:
  static constexpr int kMostStrikes = 4;

  // Returns whether that was its last.
  bool Strike(RequestId id) { return ++strikes_[id] == kMostStrikes; }
  void Clear(RequestId id) { strikes_.erase(id); }

  // Those that must wait their turn.
  std::set<RequestId> Held() const {
    std::set<RequestId> held;
    for (const auto& [id, strikes] : strikes_) {
      if (strikes >= kMostStrikes / 2) held.insert(id);
    }
    if (!held.empty()) held.erase(held.begin());
    return held;
  }

 private:
  std::map<RequestId, int> strikes_;
};

}  // namespace weft
