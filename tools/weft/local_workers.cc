#include "tools/weft/local_workers.h"

#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/clock.h"
#include "base/host.h"
#include "base/log.h"
#include "base/status.h"
#include "base/units.h"
#include "tools/weft/command.h"
#include "tools/weft/subprocess.h"
#include "worker/device/cuda_device.h"

namespace weft {
namespace {

// One that dies this often would only keep the cluster pausing.
constexpr size_t kMostDeaths = 10;
constexpr Duration kMemoryOfDeaths = std::chrono::minutes(10);

absl::StatusOr<LocalDevices> ParseLocalDevices(const std::string& text) {
  if (text == "auto") return LocalDevices::kAuto;
  if (text == "cpu") return LocalDevices::kCpu;
  if (text == "cuda") return LocalDevices::kCuda;
  return InvalidArgument(
      "\"{}\" is not auto, cpu or cuda (CUDA_VISIBLE_DEVICES chooses among GPUs)", text);
}

}  // namespace

absl::StatusOr<int64_t> ParseHostMemory(std::string_view text) {
  return text == "0" ? 0 : ParseBytes(text);
}

void LocalWorkerOptions::Declare(Flags& flags) {
  flags.Count("--local-workers", count, 0, kMostWorkers,
              "Workers to start on this host (default: one for each GPU, or else 1)");
  flags.Parsed("--device", "KIND", devices, ParseLocalDevices,
               "For local workers: cpu, cuda, or auto for GPUs if there are any (default)");
  flags.Switch("--portable-kernels", portable_kernels, kPortableKernelsHelp);
  flags.Text("--instruction-set", "NAME", instruction_set, kInstructionSetHelp);
  flags.Count("--threads", threads, 1, kMostThreads,
              "For each local worker (default: a share of the cores)");
  flags.Parsed("--memory", "SIZE", memory_bytes, ParseBytes,
               "For each local worker (default: a share of what is free)");
  flags.Parsed("--host-memory", "SIZE", host_memory_bytes, ParseHostMemory,
               "For each local GPU's experts on the host, or 0 (default: a share of what is free)");
}

absl::StatusOr<std::vector<std::string>> AssignDevices(const LocalWorkerOptions& options) {
  std::vector<std::string> devices;
  if (options.devices != LocalDevices::kCpu && options.count != 0) {
    const absl::StatusOr<std::vector<int>> gpus = UsableGpus();
    if (gpus.ok()) {
      for (const int ordinal : *gpus) devices.push_back(fmt::format("cuda:{}", ordinal));
    } else if (options.devices == LocalDevices::kCuda) {
      return Annotate(gpus.status(), "--device cuda");
    } else if (!absl::IsNotFound(gpus.status())) {
      LogWarning("computing on the CPU: {}", Message(gpus.status()));
    }
  }
  if (devices.empty()) devices = {"cpu"};
  std::vector<std::string> assigned(options.count.value_or(devices.size()));
  for (size_t i = 0; i < assigned.size(); ++i) assigned[i] = devices[i % devices.size()];
  return assigned;
}

absl::Status LocalWorkers::Start(const LocalWorkerOptions& options,
                                 const std::vector<std::string>& devices,
                                 const Address& coordinator,
                                 const std::vector<std::string>& more_arguments) {
  restarts_ = options.restarts;
  for (size_t i = 0; i < devices.size(); ++i) {
    const std::string name = fmt::format("{}-{}", options.name, i);
    const int share = std::max(AvailableCores() / static_cast<int>(devices.size()), 1);
    std::vector<std::string> arguments = {
        ThisProgram(),
        "worker",
        "--join=" + coordinator.ToString(),
        "--name=" + name,
        "--device=" + devices[i],
        fmt::format("--sharers={}", std::ranges::count(devices, devices[i])),
        fmt::format("--threads={}", options.threads != 0 ? options.threads : share),
        fmt::format("--log-level={}", Name(CurrentLogLevel())),
        fmt::format("--parent={}", getpid())};
    arguments.insert(arguments.end(), more_arguments.begin(), more_arguments.end());
    if (options.memory_bytes != 0) {
      arguments.push_back(fmt::format("--memory={}", options.memory_bytes));
    }
    if (options.host_memory_bytes) {
      arguments.push_back(fmt::format("--host-memory={}", *options.host_memory_bytes));
    }
    if (options.portable_kernels) arguments.emplace_back("--portable-kernels");
    if (!options.instruction_set.empty()) {
      arguments.push_back("--instruction-set=" + options.instruction_set);
    }
    WEFT_ASSIGN_OR_RETURN(const pid_t pid, Spawn(arguments));
    children_.push_back({name, std::move(arguments), pid});
  }
  return absl::OkStatus();
}

absl::Status LocalWorkers::Reap() {
  for (auto child = children_.begin(); child != children_.end(); ++child) {
    int outcome = 0;
    if (waitpid(child->pid, &outcome, WNOHANG) == 0) continue;
    const std::string name = child->name;
    const bool may_recover = WIFSIGNALED(outcome) || WEXITSTATUS(outcome) == EX_TEMPFAIL;
    if (!may_recover || !Restart(*child)) children_.erase(child);
    if (outcome == 0) return Reap();  // It was drained.
    return WIFSIGNALED(outcome)
               ? Unavailable("worker {} died: {}", name, strsignal(WTERMSIG(outcome)))
               : Unavailable("worker {} exited with status {}", name, WEXITSTATUS(outcome));
  }
  return absl::OkStatus();
}

bool LocalWorkers::Restart(Child& child) const {
  const Time now = Clock::now();
  std::erase_if(child.deaths, [&](Time death) { return death + kMemoryOfDeaths < now; });
  child.deaths.push_back(now);
  if (!restarts_ || child.deaths.size() == kMostDeaths) return false;
  const absl::StatusOr<pid_t> pid = Spawn(child.arguments);
  if (pid.ok()) child.pid = *pid;
  return pid.ok();
}

void LocalWorkers::Drain() {
  restarts_ = false;
  for (const Child& child : children_) kill(child.pid, SIGTERM);
}

LocalWorkers::~LocalWorkers() {
  Drain();
  const Time deadline = Clock::now() + std::chrono::seconds(3);
  while (!children_.empty() && Clock::now() < deadline) {
    if (Reap().ok()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  for (const Child& child : children_) {
    kill(child.pid, SIGKILL);
    waitpid(child.pid, nullptr, 0);
  }
}

}  // namespace weft
