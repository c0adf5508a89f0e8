#include <sysexits.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "CLI/CLI.hpp"
#include "absl/synchronization/mutex.h"
#include "base/log.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"

namespace weft {
namespace {

// One that cannot be made is the heading of those that start with its name.
constexpr struct {
  std::string_view name;
  const char* summary;
  std::unique_ptr<Command> (*make)();
} kCommands[] = {
    {"run", "Answer one prompt", MakeRunCommand},
    {"chat", "Hold a conversation", MakeChatCommand},
    {"serve", "Serve a model over gRPC and OpenAI's API", MakeServeCommand},
    {"worker", "Hold part of a coordinator's model", MakeWorkerCommand},
    {"node", "Keep a worker running on each GPU of this host", MakeNodeCommand},
    {"job", "Answer a file of requests, and survive interruptions"},
    {"job run", "Do it all in one command, which resumes when run again", MakeJobRunCommand},
    {"job submit", "Give a server a job, and print its id", MakeJobSubmitCommand},
    {"job list", "List a server's jobs", MakeJobListCommand},
    {"job status", "Show how far a job has got", MakeJobStatusCommand},
    {"job results", "Write a job's results", MakeJobResultsCommand},
    {"job cancel", "End a job, and keep its results", MakeJobCancelCommand},
    {"job delete", "Remove a job and its results", MakeJobDeleteCommand},
    {"slurm", "Submit a cluster to Slurm"},
    {"slurm serve", "Run `weft serve` on an allocation", MakeSlurmServeCommand},
    {"slurm job", "Run `weft job run` on as many allocations as it takes", MakeSlurmJobCommand},
    {"status", "Show a server's workers, placement and load", MakeStatusCommand},
    {"drain", "Move a worker's share to the others, and have it exit", MakeDrainCommand},
    {"certs", "Make a cluster's certificates", MakeCertsCommand},
    {"plan", "Show how a model would be split, without loading it", MakePlanCommand},
    {"inspect", "List a model's metadata and tensors", MakeInspectCommand},
    {"tokenize", "Turn standard input into token ids", MakeTokenizeCommand},
    {"quantize", "Convert a checkpoint or a GGUF file to another type", MakeQuantizeCommand},
    {"bench", "Measure prompt and decode speed", MakeBenchCommand},
    {"perplexity", "Score a text", MakePerplexityCommand},
};

void AddFlag(const Flag& flag, CLI::App& app) {
  const auto set = [flag](const std::string& value) {
    const absl::Status status = flag.set(value);
    if (!status.ok()) throw CLI::ValidationError(flag.names, Message(status));
  };
  CLI::Option* option = nullptr;
  if (flag.placeholder.empty()) {
    option = app.add_flag_callback(
        flag.names, [set] { set(""); }, flag.help);
  } else {
    const auto set_each = [set](const CLI::results_t& values) {
      for (const std::string& value : values) set(value);
      return true;
    };
    option =
        app.add_option(flag.names, set_each, flag.help)->take_all()->option_text(flag.placeholder);
    if (flag.list) option->expected(1, -1)->allow_extra_args()->delimiter(',');
  }
  option->required(flag.required)->group(flag.group == "hidden" ? "" : flag.group);
}

absl::StatusOr<LogLevel> ParseLogLevel(const std::string& name) {
  for (const LogLevel level :
       {LogLevel::kDebug, LogLevel::kInfo, LogLevel::kWarning, LogLevel::kError}) {
    if (Name(level) == name) return level;
  }
  return InvalidArgument("\"{}\" is not debug, info, warning or error", name);
}

int Main(int argc, char** argv) {
  CLI::App app("Weft serves language models that are split across workers.", "weft");
  app.set_version_flag("--version", "weft " WEFT_VERSION);
  app.require_subcommand(0, 1);
  LogLevel level = LogLevel::kInfo;
  std::map<const CLI::App*, std::unique_ptr<Command>> commands;
  CLI::App* heading = nullptr;
  for (const auto& [name, summary, make] : kCommands) {
    const size_t space = name.find(' ');
    CLI::App& parent = space == std::string_view::npos ? app : *heading;
    CLI::App* subcommand = parent.add_subcommand(std::string(name.substr(space + 1)), summary);
    if (make == nullptr) {
      heading = subcommand;
      continue;
    }
    Flags flags;
    (commands[subcommand] = make())->Declare(flags);
    flags.Group("Options");
    flags.Parsed("--log-level", "LEVEL", level, ParseLogLevel,
                 "debug, info (default), warning or error");
    for (const Flag& flag : flags.all()) AddFlag(flag, *subcommand);
  }

  constexpr int kUsageError = 2;
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  const CLI::App* chosen = &app;
  std::string title = "weft";
  while (!chosen->get_subcommands().empty()) {
    chosen = chosen->get_subcommands().front();
    title += " " + chosen->get_name();
  }
  if (!commands.contains(chosen)) {
    PrintAside(app.help());
    return kUsageError;
  }

  ConfigureLog(app.get_subcommands().front()->get_name(), level);
  // A write past `ulimit -f` should fail with a message, like one to a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  // gRPC would log, at length, failures that Weft reports in its own words.
  if (level != LogLevel::kDebug) setenv("GRPC_VERBOSITY", "NONE", /*overwrite=*/0);
  // Debian's Abseil looks for lock cycles by default, under one global lock, in every gRPC call.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  absl::Status status = commands.at(chosen)->Run();
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    status.Update(ErrnoError("cannot write the output"));
  }
  if (!status.ok()) PrintAside(fmt::format("{}: {}\n", title, Message(status)));
  if (DetailOf(status, Detail::kReason) == kTryAgain) return EX_TEMPFAIL;
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) { return weft::Main(argc, argv); }
