#include "worker/worker.h"

#include <sys/prctl.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "base/units.h"
#include "coordinator/text/utf8.h"
#include "tools/weft/command.h"
#include "tools/weft/local_workers.h"
#include "tools/weft/models/resolve.h"
#include "tools/weft/security_flags.h"
#include "tools/weft/signals.h"

namespace weft {
namespace {

class WorkerCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags
        .Parsed("--join", "HOST:PORT", options_.coordinator.address, Address::Parse,
                "The coordinator's --grpc address")
        .required = true;
    flags.Text("--device", "DEVICE", options_.device.name,
               "cpu (default), cuda:N, or reference for the plain scalar kernels");
    flags.Switch("--portable-kernels", options_.device.portable_kernels, kPortableKernelsHelp);
    flags.Text("--instruction-set", "NAME", options_.device.instruction_set, kInstructionSetHelp);
    flags.Parsed("--memory", "SIZE", options_.memory_bytes, ParseBytes,
                 "Its budget, such as 8GiB (default: what is free)");
    flags.Parsed("--host-memory", "SIZE", options_.host_memory_bytes, ParseHostMemory,
                 "For a GPU's experts on the host, or 0 (default: most of this GPU's share of what "
                 "is free)");
    flags.Count("--threads", options_.device.threads, 1, kMostThreads,
                "Default: one for each core that it may use");
    flags.Text("-m,--model", "MODEL", model_,
               "Its copy of the model (default: at the coordinator's path, or else fetched)");
    flags.Path("--cache-dir", "DIR", options_.model.cache_folder,
               "For weights that it fetches (default: weights/ in Weft's cache folder)");
    flags.Parsed("--cache-size", "SIZE", options_.model.cache_bytes, ParseBytes,
                 "The most that they may take (default: half of the disk's free space)");
    flags.Parsed("--listen", "HOST:PORT", options_.listen, Address::Parse,
                 "For other workers (default: a free port on the way to --join)");
    flags.Parsed("--advertise", "HOST:PORT", options_.advertise, Address::Parse,
                 "The address that they are given (default: --listen)");
    flags.Text("--name", "NAME", options_.name, "In status and errors (default: HOST/PID)");
    flags.Switch("--spare", options_.spare, "Hold nothing until another worker is lost");
    flags.Parsed("--drain-timeout", "SECONDS", options_.drain_timeout, ParseSeconds,
                 fmt::format("How long it stays after SIGTERM if it is needed (default: {})",
                             ToSeconds(options_.drain_timeout)));
    flags.Parsed("--exit-after", "SECONDS", options_.exit_after, ParseDeadline,
                 "Fail after this long without a coordinator (default: as the last one said)");
    security_.DeclareCertificates(flags);
    security_.DeclareInsecure(flags);
    flags.Group("hidden");
    flags.Count("--sharers", options_.device.sharers, 1, 1 << 30,
                "Workers that divide its device's memory");
    flags.Count("--parent", parent_, 1, 1 << 30, "The process that it must not outlive");
  }

  absl::Status Run() override {
    // NCCL logs to standard output, where a local worker's parent writes its results.
    dup2(STDERR_FILENO, STDOUT_FILENO);
    options_.local = parent_ != 0;
    if (options_.local) WEFT_RETURN_IF_ERROR(FollowParent());
    WEFT_RETURN_IF_ERROR(Annotate(CheckUtf8(options_.name), "--name"));
    if (!options_.name.empty()) ConfigureLog(options_.name, CurrentLogLevel());
    WEFT_ASSIGN_OR_RETURN(const SecurityOptions security, security_.ForServer());
    options_.coordinator.tls = security.tls;
    options_.insecure = security.insecure;
    if (!model_.empty()) {
      WEFT_ASSIGN_OR_RETURN(options_.model.path, ResolveModel(model_, options_.device.threads));
    }
    // Having no folder is an error only for a worker that turns out to need one.
    if (const absl::StatusOr<std::string> cache = CacheFolder();
        cache.ok() && options_.model.cache_folder.empty()) {
      options_.model.cache_folder = *cache + "/weights";
    }
    // Ctrl-C reaches a parent and its children alike. The parent then ends them, in good order.
    StopSignals signals({options_.local ? SIGTERM : SIGINT, SIGTERM});
    return RunWorker(options_, signals.Arm());
  }

 private:
  absl::Status FollowParent() const {
    std::signal(SIGINT, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return getppid() == parent_ ? absl::OkStatus() : Cancelled("its parent has gone");
  }

  WorkerOptions options_ = {.device = {.threads = AvailableCores()}};
  std::string model_;
  SecurityFlags security_;
  pid_t parent_ = 0;
};

}  // namespace

std::unique_ptr<Command> MakeWorkerCommand() { return std::make_unique<WorkerCommand>(); }

}  // namespace weft
