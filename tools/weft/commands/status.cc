#include "client/client.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"
#include "tools/weft/report.h"

namespace weft {
namespace {

class StatusCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Parsed("--server", "HOST:PORT", server_, Address::Parse,
                 "Default: " + server_.ToString());
    flags.Switch("--json", json_, "Print every field, as JSON");
  }

  absl::Status Run() override {
    WEFT_ASSIGN_OR_RETURN(const v1::ClusterStatus status,
                          Client(server_).GetStatus({.timeout = std::chrono::seconds(10)}));
    Print(json_ ? FormatJson(status) : Format(status));
    return absl::OkStatus();
  }

 private:
  static std::string Format(const v1::ClusterStatus& status) {
    if (status.state() != v1::ClusterStatus::STATE_SERVING) {
      return fmt::format("not serving: {}\n{}", status.detail(), FormatPlacement(status));
    }
    const v1::Load& load = status.load();
    return fmt::format(
        "serving, epoch {}\n{}requests: {} running, {} queued, holding {} tokens of cache\n"
        "so far: {} tokens in {} steps, {} pre-emptions\n",
        status.epoch(), FormatPlacement(status), load.running_requests(), load.queued_requests(),
        load.kv_tokens_used(), load.computed_tokens(), load.steps(), load.preemptions());
  }

  Address server_ = kDefaultServer;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeStatusCommand() { return std::make_unique<StatusCommand>(); }

}  // namespace weft
