#include <algorithm>
#include <thread>

#include "client/client.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"
#include "tools/weft/report.h"
#include "tools/weft/security_flags.h"

namespace weft {
namespace {

class DrainCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Text("WORKER", "NAME", *request_.mutable_worker(), "Its name or address in `weft status`")
        .required = true;
    flags.Parsed("--server", "HOST:PORT", server_, Address::Parse,
                 "Default: " + server_.ToString());
    flags.Switch("--force", force_, "Even if the other workers cannot hold the model");
    security_.DeclareForClient(flags);
  }

  absl::Status Run() override {
    const CallOptions briefly = {.timeout = std::chrono::seconds(30)};
    WEFT_ASSIGN_OR_RETURN(const ClientCredentials credentials, security_.ForClient());
    const Client client(server_, credentials);
    request_.set_force(force_);
    WEFT_RETURN_IF_ERROR(client.DrainWorker(request_, briefly));
    while (true) {
      WEFT_ASSIGN_OR_RETURN(const v1::ClusterStatus status, client.GetStatus(briefly));
      const bool is_there = std::ranges::any_of(status.workers(), [&](const v1::Worker& worker) {
        return worker.draining() &&
               (worker.name() == request_.worker() || worker.address() == request_.worker());
      });
      if (!is_there && status.state() != v1::ClusterStatus::STATE_LOADING) {
        Print(FormatPlacement(status));
        return absl::OkStatus();
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }

 private:
  v1::DrainWorkerRequest request_;
  Address server_ = kDefaultServer;
  bool force_ = false;
  SecurityFlags security_;
};

}  // namespace

std::unique_ptr<Command> MakeDrainCommand() { return std::make_unique<DrainCommand>(); }

}  // namespace weft
