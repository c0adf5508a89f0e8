#include <sys/resource.h>

#include "tools/weft/command.h"
#include "tools/weft/local_cluster.h"
#include "tools/weft/signals.h"

namespace weft {
namespace {

// The usual soft limit of 1,024 open files is less than a full queue.
void AllowManyConnections() {
  rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

class ServeCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags_.coordinator.grpc = kDefaultServer;
    flags_.serves = true;
    flags_.Declare(flags);
  }

  absl::Status Run() override {
    CoordinatorOptions& options = flags_.coordinator;
    if (!options.http) options.http = {"127.0.0.1", options.grpc.port == 0 ? 0 : 8080};
    AllowManyConnections();
    StopSignals signals({SIGINT, SIGTERM});
    WEFT_ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(flags_));
    const std::stop_token stop = signals.Arm();
    WEFT_RETURN_IF_ERROR(cluster->AwaitServing(stop));
    WEFT_RETURN_IF_ERROR(cluster->Watch(stop));
    if (signals.last() == SIGTERM) cluster->Drain(flags_.drain_timeout, signals.Arm());
    return absl::OkStatus();
  }

 private:
  ClusterFlags flags_;
};

}  // namespace

std::unique_ptr<Command> MakeServeCommand() { return std::make_unique<ServeCommand>(); }

}  // namespace weft
