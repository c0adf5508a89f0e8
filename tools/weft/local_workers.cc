#include "tools/weft/local_workers.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "base/clock.h"
#include "base/host.h"
#include "base/log.h"
#include "base/status.h"
#include "base/units.h"
#include "worker/device/cuda_device.h"

namespace weft {
namespace {

absl::StatusOr<pid_t> SpawnThisProgram(std::vector<std::string> arguments) {
  std::error_code ignored;
  arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe", ignored));
  std::vector<char*> pointers;
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  pid_t pid = 0;
  errno = posix_spawn(&pid, pointers[0], nullptr, nullptr, pointers.data(), environ);
  if (errno != 0) return ErrnoError("cannot start a worker from " + arguments[0]);
  return pid;
}

}  // namespace

absl::StatusOr<int64_t> ParseHostMemory(std::string_view text) {
  return text == "0" ? 0 : ParseBytes(text);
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
  for (size_t i = 0; i < devices.size(); ++i) {
    const std::string name = fmt::format("local-{}", i);
    const int share = std::max(AvailableCores() / static_cast<int>(devices.size()), 1);
    std::vector<std::string> arguments = {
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
    WEFT_ASSIGN_OR_RETURN(const pid_t pid, SpawnThisProgram(std::move(arguments)));
    children_.push_back({name, pid});
  }
  return absl::OkStatus();
}

absl::Status LocalWorkers::Reap() {
  for (auto child = children_.begin(); child != children_.end(); ++child) {
    int outcome = 0;
    if (waitpid(child->pid, &outcome, WNOHANG) == 0) continue;
    const std::string name = child->name;
    children_.erase(child);
    if (outcome == 0) return Reap();  // It was drained.
    return WIFSIGNALED(outcome)
               ? Unavailable("worker {} died: {}", name, strsignal(WTERMSIG(outcome)))
               : Unavailable("worker {} exited with status {}", name, WEXITSTATUS(outcome));
  }
  return absl::OkStatus();
}

LocalWorkers::~LocalWorkers() {
  for (const Child& child : children_) kill(child.pid, SIGTERM);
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
