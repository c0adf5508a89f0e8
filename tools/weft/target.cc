#include "tools/weft/target.h"

namespace weft {

void Target::Declare(Flags& flags) {
  flags.Group("Model");
  flags.Parsed("--server", "HOST:PORT", server_, Address::Parse,
               "A running server, in place of -m");
  cluster_flags_.Declare(flags);
}

absl::StatusOr<const Client*> Target::Connect() {
  if (remote() == !cluster_flags_.model.empty())
    return InvalidArgument("give either -m MODEL or --server HOST:PORT");
  if (remote()) return &client_.emplace(*server_);
  WEFT_ASSIGN_OR_RETURN(cluster_, LocalCluster::Start(cluster_flags_));
  WEFT_RETURN_IF_ERROR(cluster_->AwaitServing());
  return &client_.emplace(cluster_->address());
}

}  // namespace weft
