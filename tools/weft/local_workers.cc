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

absl::Status LocalWorkers::Start(const LocalWorkerOptions& options, const Address& coordinator) {
  if (options.count == 0) return absl::OkStatus();
  const int threads =
      options.threads != 0 ? options.threads : std::max(AvailableCores() / options.count, 1);
  const int64_t memory =
      options.memory_bytes != 0 ? options.memory_bytes : AvailableMemoryBytes() / options.count;
  for (int i = 0; i < options.count; ++i) {
    const std::string name = fmt::format("local-{}", i);
    WEFT_ASSIGN_OR_RETURN(
        const pid_t pid,
        SpawnThisProgram({"worker", "--join", coordinator.ToString(), "--name", name, "--threads",
                          std::to_string(threads), "--memory", std::to_string(memory),
                          "--log-level", std::string(Name(CurrentLogLevel())), "--parent",
                          std::to_string(getpid())}));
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
