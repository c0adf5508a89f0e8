#include "tools/weft/target.h"

namespace weft {

void Target::Declare(Flags& flags, std::string_view also_for_servers) {
  also_for_servers_ = also_for_servers;
  flags.Group("Model");
  flags.Parsed("--server", "HOST:PORT", server_, Address::Parse,
               "A running server, in place of -m");
  flags.Record(given_, [&] { cluster_flags_.Declare(flags); });
  cluster_flags_.security.DeclareAuthority(flags);
}

absl::Status Target::Check() const {
  if (remote() == !cluster_flags_.model.empty()) {
    return InvalidArgument("give either -m MODEL or --server HOST:PORT");
  }
  for (const auto& [name, value] : given_) {
    if (remote() && name != also_for_servers_ && name != "--certs" && name != "--api-key-file") {
      return InvalidArgument("{} cannot change a server that is already running", name);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<const Client*> Target::Start() {
  WEFT_RETURN_IF_ERROR(Check());
  WEFT_ASSIGN_OR_RETURN(const ClientCredentials credentials, cluster_flags_.security.ForClient());
  if (remote()) return &client_.emplace(*server_, credentials);
  WEFT_ASSIGN_OR_RETURN(cluster_, LocalCluster::Start(cluster_flags_));
  return &client_.emplace(cluster_->address(), credentials);
}

absl::StatusOr<const Client*> Target::Connect() {
  WEFT_ASSIGN_OR_RETURN(const Client* client, Start());
  if (cluster_) WEFT_RETURN_IF_ERROR(cluster_->AwaitServing());
  return client;
}

}  // namespace weft
