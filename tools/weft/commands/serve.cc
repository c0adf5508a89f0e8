#include "tools/weft/command.h"
#include "tools/weft/local_cluster.h"
#include "tools/weft/signals.h"

namespace weft {
namespace {

class ServeCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags_.coordinator.grpc = kDefaultServer;
    flags_.Declare(flags);
  }

  absl::Status Run() override {
    StopSignals signals({SIGINT, SIGTERM});
    WEFT_ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(flags_));
    const std::stop_token stop = signals.Arm();
    WEFT_RETURN_IF_ERROR(cluster->AwaitServing(stop));
    cluster->Watch(stop);
    return absl::OkStatus();
  }

 private:
  ClusterFlags flags_;
};

}  // namespace

std::unique_ptr<Command> MakeServeCommand() { return std::make_unique<ServeCommand>(); }

}  // namespace weft
