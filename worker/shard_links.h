#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/internal/control.pb.h"
#include "worker/link/link.h"
#include "worker/link/nccl/nccl_link.h"
#include "worker/shard_options.h"

namespace weft {

// All of a worker's links in one epoch. It dials those that it sends on. Any thread may abort them;
// the rest is for the shard's thread.
class ShardLinks {
 public:
  using MakeNccl =
      std::function<absl::StatusOr<std::unique_ptr<Link>>(Link& base, NcclLinkOptions options)>;

  // The arguments must outlive it. It does not wait for the other ends.
  ShardLinks(const internal::Assignment& assignment, LinkFactory& factory);

  // Sends a checked payload over every link.
  absl::Status Check();
  // Moves those between GPUs to NCCL, and says in `loaded` what came of that.
  absl::Status Upgrade(const ModelSpec& spec, const ShardOptions& options, const MakeNccl& make,
                       internal::Loaded& loaded);
  // If one of those two failed, this says on which link.
  void Blame(internal::Fault& fault) const;
  // Destroys what Upgrade made, which must go before its back end. All links end.
  void Downgrade();
  void Abort();

  // Empty where there are none.
  LinkPair ring() const { return InUse(ring_); }
  LinkPair owner() const { return InUse(owner_); }
  std::vector<LinkPair> expert_workers() const;

 private:
  struct End {
    const internal::Neighbour& peer;
    bool sends = false;
    absl::StatusOr<std::unique_ptr<Link>> base;
    std::unique_ptr<Link> nccl;  // It stands in for `base`, and ends with it.
  };

  struct Ends {
    End* to = nullptr;
    End* from = nullptr;
  };

  // One link's move to NCCL.
  struct Move {
    End* end;
    int64_t parcel_rows;
    int parcels_in_flight = 1;
  };

  Ends Open(LinkFactory& factory, const internal::Neighbour& to, const internal::Neighbour& from);
  static LinkPair InUse(Ends ends);
  absl::Status ForEachEnd(bool sends, absl::FunctionRef<absl::Status(End&)> action);
  std::vector<Move> ListMoves(const ModelSpec& spec, const ShardOptions& options) const;

  const internal::Assignment& assignment_;
  std::deque<End> ends_;
  Ends ring_;
  Ends owner_;
  std::vector<Ends> expert_workers_;
  const End* at_work_ = nullptr;  // That which is being checked or upgraded.
  bool is_checked_ = false;
};

}  // namespace weft
