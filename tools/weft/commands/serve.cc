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
    flags.Group("Serving");
    flags.Parsed("--http", "HOST:PORT", flags_.coordinator.http, Address::Parse,
                 "For OpenAI's API, metrics and the status page (default: 127.0.0.1:8080, or a "
                 "free port if --grpc picks one)");
    flags.Count("--max-queue", flags_.coordinator.max_queued, 1, 1 << 20,
                fmt::format("Most requests that wait for their turn (default: {})",
                            flags_.coordinator.max_queued));
    flags.Parsed("--drain-timeout", "SECONDS", drain_timeout_, ParseSeconds,
                 fmt::format("How long open requests may go on after SIGTERM (default: {})",
                             ToSeconds(drain_timeout_)));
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
    if (signals.last() == SIGTERM) cluster->Drain(drain_timeout_, signals.Arm());
    return absl::OkStatus();
  }

 private:
  ClusterFlags flags_;
  Duration drain_timeout_ = std::chrono::seconds(120);
};

}  // namespace

std::unique_ptr<Command> MakeServeCommand() { return std::make_unique<ServeCommand>(); }

}  // namespace weft
