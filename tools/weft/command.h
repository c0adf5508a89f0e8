// The subcommands of `weft`. Each has a file in commands/, and a line in main.cc.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "proto/address.h"
#include "tools/weft/flags.h"

namespace weft {

// Results go to standard output. Progress, logs and timings go to standard error.
class Command {
 public:
  virtual ~Command() = default;

  virtual void Declare(Flags& flags) = 0;
  virtual absl::Status Run() = 0;
};

std::unique_ptr<Command> MakeBenchCommand();
std::unique_ptr<Command> MakeCertsCommand();
std::unique_ptr<Command> MakeChatCommand();
std::unique_ptr<Command> MakeDrainCommand();
std::unique_ptr<Command> MakeInspectCommand();
std::unique_ptr<Command> MakeJobCancelCommand();
std::unique_ptr<Command> MakeJobDeleteCommand();
std::unique_ptr<Command> MakeJobListCommand();
std::unique_ptr<Command> MakeJobResultsCommand();
std::unique_ptr<Command> MakeJobRunCommand();
std::unique_ptr<Command> MakeJobStatusCommand();
std::unique_ptr<Command> MakeJobSubmitCommand();
std::unique_ptr<Command> MakeNodeCommand();
std::unique_ptr<Command> MakePerplexityCommand();
std::unique_ptr<Command> MakePlanCommand();
std::unique_ptr<Command> MakeQuantizeCommand();
std::unique_ptr<Command> MakeRunCommand();
std::unique_ptr<Command> MakeServeCommand();
std::unique_ptr<Command> MakeSlurmJobCommand();
std::unique_ptr<Command> MakeSlurmServeCommand();
std::unique_ptr<Command> MakeStatusCommand();
std::unique_ptr<Command> MakeTokenizeCommand();
std::unique_ptr<Command> MakeWorkerCommand();

// An error with this Detail::kReason gets the exit status EX_TEMPFAIL.
inline constexpr char kTryAgain[] = "try_again";

inline const Address kDefaultServer = {"127.0.0.1", 7070};
inline constexpr char kPortableKernelsHelp[] =
    "Do without the kernels for Hopper or this CPU; the results are the same";
inline constexpr char kInstructionSetHelp[] =
    "avx512, avx512-bw, avx-vnni, avx2, neon or portable (default: the fastest that the CPU has)";
inline constexpr char kModelHelp[] = "A GGUF file, a checkpoint folder, or hf:OWNER/REPO[:QUANT]";

}  // namespace weft
