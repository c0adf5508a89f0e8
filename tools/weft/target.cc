#include "tools/weft/target.h"

#include <span>

namespace weft {

void Target::Declare(Flags& flags, std::string_view also_for_servers) {
  flags.Group("Model");
  flags.Parsed("--server", "HOST:PORT", server_, Address::Parse,
               "A running server, in place of -m");
  const size_t first = flags.all().size();
  cluster_flags_.Declare(flags);
  cluster_flags_.security.DeclareAuthority(flags);
  for (Flag& flag : std::span(flags.all()).subspan(first)) {
    if (flag.names == also_for_servers || flag.group == SecurityFlags::kGroup) continue;
    flag.set = [this, names = flag.names, set = flag.set](const std::string& value) {
      cluster_flag_given_ = names;
      return set(value);
    };
  }
}

absl::StatusOr<const Client*> Target::Connect() {
  if (remote() == !cluster_flags_.model.empty()) {
    return InvalidArgument("give either -m MODEL or --server HOST:PORT");
  }
  if (remote() && !cluster_flag_given_.empty()) {
    return InvalidArgument("{} cannot change a server that is already running",
                           cluster_flag_given_);
  }
  WEFT_ASSIGN_OR_RETURN(const ClientCredentials credentials, cluster_flags_.security.ForClient());
  if (remote()) return &client_.emplace(*server_, credentials);
  WEFT_ASSIGN_OR_RETURN(cluster_, LocalCluster::Start(cluster_flags_));
  WEFT_RETURN_IF_ERROR(cluster_->AwaitServing());
  return &client_.emplace(cluster_->address(), credentials);
}

}  // namespace weft
