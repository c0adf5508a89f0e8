#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "client/client.h"
#include "tools/weft/cluster_flags.h"
#include "tools/weft/local_cluster.h"

namespace weft {

// Where a command's requests go: to a running server (--server), or to a cluster that lasts as long
// as this object (-m). Either way they go through the client library.
class Target {
 public:
  // With --server, the flags that would shape a cluster are refused, but for `also_for_servers`.
  void Declare(Flags& flags, std::string_view also_for_servers = "");

  ClusterFlags& cluster_flags() { return cluster_flags_; }
  bool remote() const { return server_.has_value(); }

  // Whether the flags go together. The next two check that too.
  absl::Status Check() const;
  absl::StatusOr<const Client*> Connect();
  // It does not wait for the model to load, so the caller must poll `cluster`, if there is one.
  absl::StatusOr<const Client*> Start();
  LocalCluster* cluster() { return cluster_.get(); }

 private:
  ClusterFlags cluster_flags_;
  std::optional<Address> server_;
  std::string also_for_servers_;
  std::vector<GivenFlag> given_;
  std::unique_ptr<LocalCluster> cluster_;
  std::optional<Client> client_;
};

}  // namespace weft
