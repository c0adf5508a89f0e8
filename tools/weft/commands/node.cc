#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "base/stop.h"
#include "base/units.h"
#include "tools/weft/command.h"
#include "tools/weft/local_workers.h"
#include "tools/weft/models/resolve.h"
#include "tools/weft/security_flags.h"
#include "tools/weft/signals.h"

namespace weft {
namespace {

class NodeCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    options_ = {.name = host, .restarts = true};
    flags
        .Parsed("--join", "HOST:PORT", coordinator_, Address::Parse,
                "The coordinator's --grpc address")
        .required = true;
    options_.Declare(flags);
    flags.Text("--name", "NAME", options_.name,
               "Before each worker's number (default: the host's)");
    flags.Text("-m,--model", "MODEL", model_,
               "This host's copy (default: at the coordinator's path, or else fetched)");
    flags.Record(for_workers_, [&] {
      const auto pass = [&](const char* name, const char* placeholder, auto parse) {
        flags.Add(name, placeholder, "As for `weft worker`",
                  [=](const std::string& text) { return parse(text).status(); });
      };
      const auto anything = [](const std::string&) { return absl::StatusOr<bool>(true); };
      pass("--cache-dir", "DIR", anything);
      pass("--cache-size", "SIZE", ParseBytes);
      pass("--spare", "", anything);
      pass("--drain-timeout", "SECONDS", ParseSeconds);
      pass("--exit-after", "SECONDS", ParseDeadline);
      security_.DeclareCertificates(flags);
      security_.DeclareInsecure(flags);
    });
  }

  absl::Status Run() override {
    StopSignals signals({SIGINT, SIGTERM});
    WEFT_RETURN_IF_ERROR(security_.ForServer().status());
    WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> devices, AssignDevices(options_));
    if (devices.empty()) return InvalidArgument("--local-workers 0 leaves it nothing to do");
    if (!model_.empty()) {
      WEFT_ASSIGN_OR_RETURN(model_, ResolveModel(model_, AvailableCores()));
      for_workers_.push_back({"--model", model_});
    }
    LocalWorkers workers;
    WEFT_RETURN_IF_ERROR(workers.Start(options_, devices, coordinator_, ToArguments(for_workers_)));
    std::stop_token stop = signals.Arm();
    absl::Status outcome;
    while (!workers.empty()) {
      if (!SleepUnlessStopped(std::chrono::milliseconds(50), stop)) {
        stop = {};
        workers.Drain();
      }
      // It fails if its last worker does.
      outcome = workers.Reap();
      if (!outcome.ok() && !workers.empty()) LogError("{}", Message(outcome));
    }
    return outcome;
  }

 private:
  Address coordinator_;
  LocalWorkerOptions options_;
  std::string model_;
  SecurityFlags security_;
  std::vector<GivenFlag> for_workers_;
};

}  // namespace

std::unique_ptr<Command> MakeNodeCommand() { return std::make_unique<NodeCommand>(); }

}  // namespace weft
