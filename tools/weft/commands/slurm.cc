#include <xxhash.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/host.h"
#include "base/log.h"
#include "base/units.h"
#include "tools/weft/command.h"
#include "tools/weft/job_state.h"
#include "tools/weft/models/resolve.h"
#include "tools/weft/slurm_script.h"
#include "tools/weft/subprocess.h"

namespace weft {
namespace {

// These are for each node's `weft node`, and the rest for the coordinator.
constexpr std::string_view kNodeFlags[] = {"--local-workers",   "--device",  "--portable-kernels",
                                           "--instruction-set", "--threads", "--memory",
                                           "--host-memory"};

bool HasFlag(const std::vector<GivenFlag>& flags, std::string_view name) {
  return std::ranges::count(flags, name, &GivenFlag::name) > 0;
}

void AddUnlessGiven(std::vector<GivenFlag>& flags, const char* name, std::string value) {
  if (!HasFlag(flags, name)) flags.push_back({name, std::move(value)});
}

// Removes the flag, and returns its last value.
std::string TakeFlag(std::vector<GivenFlag>& flags, std::string_view name) {
  std::string value;
  std::erase_if(flags, [&](const GivenFlag& flag) {
    if (flag.name == name) value = flag.value.value_or("");
    return flag.name == name;
  });
  return value;
}

std::string AbsolutePath(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored).lexically_normal();
}

// Slurm reads M, M:S, H:M:S and D-H[:M[:S]], and rounds up to minutes. 0 is for no limit, and for
// anything else, which is for Slurm to judge.
int64_t SecondsOfTimeLimit(const std::string& text) {
  const std::vector<std::string> fields = absl::StrSplit(text, absl::ByAnyChar("-:"));
  constexpr int64_t kUnits[] = {86400, 3600, 60, 1};
  size_t unit = absl::StrContains(text, '-') ? 0 : fields.size() == 3 ? 1 : 2;
  int64_t seconds = 0;
  for (const std::string& field : fields) {
    const absl::StatusOr<int> count = ParseNumber(field, 0, 1 << 30);
    if (!count.ok() || unit == std::size(kUnits)) return 0;
    seconds += *count * kUnits[unit++];
  }
  return RoundUp(seconds, 60);
}

// Polls for what the script writes once it serves. It seldom asks Slurm, which has many to answer.
absl::Status AwaitEndpoint(const std::string& id) {
  constexpr Duration kFileInterval = std::chrono::milliseconds(200);
  std::string shown;
  Duration queue_interval = std::chrono::seconds(1);
  for (Time next_look = Clock::now();; std::this_thread::sleep_for(kFileInterval)) {
    std::optional<absl::StatusOr<std::string>> state;
    if (Clock::now() >= next_look) {
      state = OutputOf({"squeue", "--noheader", "--states=all", "--format=%T (%r)", "--jobs", id});
      queue_interval = std::min<Duration>(queue_interval * 5 / 4, std::chrono::seconds(30));
      next_look = Clock::now() + queue_interval;
    }
    if (const absl::StatusOr<std::string> text = ReadInput("weft-" + id + "/endpoint"); text.ok()) {
      Print(*text);
      return absl::OkStatus();
    }
    if (!state) continue;
    if (!state->ok() && !absl::StrContains(Message(state->status()), "Invalid job id")) {
      LogWarning("{}", Message(state->status()));
      continue;
    }
    if (!state->ok()) return Unavailable("job {0} has ended: see weft-{0}.log", id);
    if (std::exchange(shown, **state) != **state) LogInfo("job {} is {}", id, shown);
    if (shown.starts_with("COMPLETED")) return absl::OkStatus();
    for (const char* end : {"FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE",
                            "BOOT_FAIL", "NODE_FAIL"}) {
      if (shown.starts_with(end)) return Unavailable("job {0} has failed: see weft-{0}.log", id);
    }
  }
}

class SlurmCommand final : public Command {
 public:
  explicit SlurmCommand(bool runs_job) {
    if (runs_job) job_.emplace();
  }

  void Declare(Flags& flags) override {
    if (job_) job_->Declare(flags);
    DeclareSlurmFlags(flags);
    cluster_.serves = true;
    flags.Record(passed_on_, [&] {
      if (job_) job_->input.Declare(flags);
      cluster_.Declare(flags);
    });
  }

  absl::Status Run() override {
    if (cluster_.model.empty()) return InvalidArgument("give a model with -m");
    if (cluster_.local_workers.count == 0)
      return InvalidArgument("each node needs --local-workers over 0");
    WEFT_RETURN_IF_ERROR(CheckFlagsAgree());
    WEFT_RETURN_IF_ERROR(cluster_.security.ForServer().status());
    v1::Job checked;
    if (job_) {
      WEFT_ASSIGN_OR_RETURN(checked, job_->Check());
    }
    WEFT_RETURN_IF_ERROR(Compose().Text().status());
    if (DefaultsToNccl()) {
      LogWarning(
          "GPUs will pass activations over NCCL, which is not encrypted; --link auto keeps it "
          "within each node");
    }
    if (is_dry_run_) {
      Print(*Compose().Text());
      return absl::OkStatus();
    }
    WEFT_RETURN_IF_ERROR(OutputOf({"sbatch", "--test-only"}, *Compose().Text()).status());
    WEFT_RETURN_IF_ERROR(CheckIsNotQueued());
    // Compute nodes are often offline.
    WEFT_ASSIGN_OR_RETURN(cluster_.model, cluster_.ResolvedModel());
    cluster_.model = cluster_.coordinator.model.path = AbsolutePath(cluster_.model);
    WEFT_RETURN_IF_ERROR(ServedModel::Open(cluster_.coordinator.model).status());
    if (std::string& draft = cluster_.draft_model; !draft.empty()) {
      WEFT_ASSIGN_OR_RETURN(draft, ResolveModel(draft, AvailableCores()));
      draft = AbsolutePath(draft);
    }
    if (job_) WEFT_RETURN_IF_ERROR(job_->PrepareState(checked, cluster_));

    WEFT_ASSIGN_OR_RETURN(const std::string answer,
                          OutputOf({"sbatch", "--parsable"}, *Compose().Text()));
    const std::string id = answer.substr(0, answer.find(';'));
    Print(
        fmt::format("Slurm job:  {0}\nLog:        {1}\n", id, AbsolutePath("weft-" + id + ".log")));
    LogInfo("{} weft-{}/endpoint will say how to reach it",
            is_detached_ ? "once it runs," : "Ctrl-C stops this waiting, and not the job;", id);
    return is_detached_ ? absl::OkStatus() : AwaitEndpoint(id);
  }

 private:
  void DeclareSlurmFlags(Flags& flags) {
    flags.Group("Slurm");
    flags.Count("-N,--nodes", nodes_, 1, kMostWorkers, "Default: 1");
    flags.Add("--gpus-per-node", "[TYPE:]N", "Each gets a worker (default: one CPU worker a node)",
              [&](const std::string& text) {
                WEFT_ASSIGN_OR_RETURN(
                    gpus_, ParseNumber(text.substr(text.rfind(':') + 1), 1, kMostWorkers));
                options_.push_back({"--gres", "gpu:" + text});
                return absl::OkStatus();
              });
    flags.Record(options_, [&] {
      for (const char* names :
           {"-A,--account", "-p,--partition", "-q,--qos", "-t,--time", "-C,--constraint",
            "-c,--cpus-per-task", "--mem", "-J,--job-name"}) {
        flags.Add(names, "VALUE", "As for sbatch",
                  [](const std::string&) { return absl::OkStatus(); });
      }
    });
    flags.Add("--sbatch", "OPTION", "Any other, such as --sbatch=--mail-type=END; may be repeated",
              [&](const std::string& text) {
                const size_t equals = text.find('=');
                options_.push_back({text.substr(0, equals)});
                if (equals != std::string::npos) options_.back().value = text.substr(equals + 1);
                return absl::OkStatus();
              });
    flags.Count("--margin", margin_seconds_, 10, 65535,
                fmt::format("Seconds before the time limit at which it stops (default: {})",
                            margin_seconds_));
    flags.Count("--max-requeues", script_.most_requeues, 0, 1 << 20,
                fmt::format("For unfinished work, or after a failure (default: {})",
                            script_.most_requeues));
    if (!job_)
      flags.Switch("--keep-serving", script_.keeps_serving,
                   "Requeue at the time limit even if no batch job is running");
    flags.Switch("--no-wait", is_detached_, "Return once it is submitted, and not once it serves");
    flags.Switch("--dry-run", is_dry_run_, "Print the script, and download and submit nothing");
  }

  absl::Status CheckFlagsAgree() const {
    for (const auto& [name, value] : options_) {
      const bool is_for_gpus =
          name.starts_with("--gpus") || (name == "--gres" && value.value_or("").starts_with("gpu"));
      if (is_for_gpus && gpus_ == 0 && !HasFlag(passed_on_, "--device")) {
        return InvalidArgument(
            "--sbatch {} needs --device cuda and --local-workers, or give --gpus-per-node in its "
            "place",
            name);
      }
      if (name == "--nodes" || name.starts_with("--ntasks") || name == "--chdir" ||
          name == "--array") {
        return InvalidArgument(
            "--sbatch cannot set {}: there is one task on each of -N nodes, in this folder", name);
      }
      const int64_t limit = name == "--time" ? SecondsOfTimeLimit(value.value_or("")) : 0;
      if (limit > 0 && limit <= margin_seconds_) {
        return InvalidArgument(
            "--time {} is {} seconds to Slurm, and must be more than --margin, which is {}",
            value.value_or(""), limit, margin_seconds_);
      }
    }
    if (const Address& grpc = cluster_.coordinator.grpc;
        nodes_ > 1 && HasFlag(passed_on_, "--grpc") && IsLoopback(grpc.host)) {
      return InvalidArgument("the other nodes could not reach --grpc {}", grpc.ToString());
    }
    if (HasFlag(passed_on_, "--drain-timeout") &&
        ToSeconds(cluster_.drain_timeout) >= margin_seconds_) {
      return InvalidArgument("--drain-timeout must be less than --margin, which is {}",
                             margin_seconds_);
    }
    return absl::OkStatus();
  }

  // Jobs that share a store share a name. That keeps them apart even where the file system's locks
  // do not reach between nodes. Empty if the user has named it, or no store is shared.
  std::string NameOfStore() const {
    std::string store = cluster_.coordinator.state_folder;
    if (store.empty() && job_) store = job_->output + ".state";
    if (store.empty() || HasFlag(options_, "--job-name")) return "";
    store = AbsolutePath(store);
    return fmt::format("weft-{:08x}", XXH32(store.data(), store.size(), 0));
  }

  // Its store is about to be opened from here.
  absl::Status CheckIsNotQueued() const {
    if (!job_ || NameOfStore().empty()) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(const std::string others, OutputOf({"squeue", "--noheader", "--format=%i",
                                                              "--name", NameOfStore()}));
    if (others.empty()) return absl::OkStatus();
    return AlreadyExists("job {} is already queued or running for {}", others, job_->output);
  }

  std::vector<GivenFlag> SbatchOptions() const {
    std::vector<GivenFlag> options = {{"--nodes", std::to_string(nodes_)},
                                      {"--ntasks-per-node", "1"},
                                      {"--output", "weft-%j.log"},
                                      {"--open-mode", "append"},
                                      {"--signal", fmt::format("B:USR1@{}", margin_seconds_)},
                                      {script_.most_requeues > 0 ? "--requeue" : "--no-requeue"}};
    options.insert(options.end(), options_.begin(), options_.end());
    if (gpus_ > 0) {
      AddUnlessGiven(options, "--cpus-per-task", std::to_string(2 * gpus_ + 2));
    } else if (!HasFlag(options, "--cpus-per-task")) {
      options.push_back({"--exclusive"});
      if (!HasFlag(options, "--mem-per-cpu")) AddUnlessGiven(options, "--mem", "0");
    }
    if (!NameOfStore().empty()) {
      options.push_back({"--job-name", NameOfStore()});
      AddUnlessGiven(options, "--dependency", "singleton");
    }
    AddUnlessGiven(options, "--job-name", "weft");
    return options;
  }

  SlurmScript Compose() const {
    SlurmScript script = script_;
    script.options = SbatchOptions();
    script.program = ThisProgram();
    script.command = {"serve"};
    if (job_)
      script.command = {"job", "run", AbsolutePath(job_->input.path), "--output",
                        AbsolutePath(job_->output)};

    std::vector<GivenFlag>& own = script.coordinator_flags;
    for (const GivenFlag& flag : passed_on_) {
      (std::ranges::count(kNodeFlags, flag.name) > 0 ? script.node_flags : own).push_back(flag);
    }
    script.certs = TakeFlag(own, "--certs");
    script.key_file = TakeFlag(own, "--api-key-file");
    script.address_file = TakeFlag(own, "--address-file");
    script.state_dir = TakeFlag(own, "--state-dir");
    if (job_ && script.state_dir.empty()) script.state_dir = AbsolutePath(job_->output) + ".state";
    const int each = WorkersOnANode();
    AddUnlessGiven(script.node_flags, "--local-workers", std::to_string(each));
    AddUnlessGiven(script.node_flags, "--device", gpus_ > 0 ? "cuda" : "cpu");
    TakeFlag(own, "--model");
    TakeFlag(own, "--expect-workers");
    if (!TakeFlag(own, "--draft").empty()) own.push_back({"--draft", cluster_.draft_model});
    own.insert(own.begin(),
               {{"--model", cluster_.model},
                {"--expect-workers",
                 std::to_string(nodes_ * each + cluster_.coordinator.cluster.expected_workers)}});
    AddUnlessGiven(own, "--grpc", "0.0.0.0:0");
    AddUnlessGiven(own, "--http", "0.0.0.0:0");
    AddUnlessGiven(own, "--exit-after", "120");
    AddUnlessGiven(own, "--drain-timeout", std::to_string(margin_seconds_ / 2));
    if (DefaultsToNccl()) own.push_back({"--link", "nccl"});
    if (CurrentLogLevel() != LogLevel::kInfo) {
      own.push_back({"--log-level", std::string(Name(CurrentLogLevel()))});
      script.node_flags.push_back(own.back());
    }
    return script;
  }

  int WorkersOnANode() const { return cluster_.local_workers.count.value_or(std::max(gpus_, 1)); }

  bool DefaultsToNccl() const {
    const LocalDevices devices = cluster_.local_workers.devices;
    const bool on_gpus =
        devices == LocalDevices::kCuda || (gpus_ > 0 && devices != LocalDevices::kCpu);
    // NCCL refuses two workers on one card.
    const bool shares_cards = gpus_ > 0 && WorkersOnANode() > gpus_;
    return on_gpus && !shares_cards && nodes_ * WorkersOnANode() > 1 &&
           !HasFlag(passed_on_, "--link");
  }

  std::optional<JobRunFiles> job_;
  ClusterFlags cluster_;
  std::vector<GivenFlag> passed_on_;
  std::vector<GivenFlag> options_;
  SlurmScript script_;
  int nodes_ = 1;
  int gpus_ = 0;
  int margin_seconds_ = 60;
  bool is_detached_ = false;
  bool is_dry_run_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeSlurmJobCommand() { return std::make_unique<SlurmCommand>(true); }
std::unique_ptr<Command> MakeSlurmServeCommand() { return std::make_unique<SlurmCommand>(false); }

}  // namespace weft
