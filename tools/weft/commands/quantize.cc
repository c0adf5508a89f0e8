#include "base/host.h"
#include "base/units.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"
#include "tools/weft/models/convert.h"
#include "tools/weft/models/resolve.h"

namespace weft {
namespace {

class QuantizeCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Text("IN", "MODEL", input_, kModelHelp).required = true;
    flags.Path("OUT", "FILE", output_, "The GGUF file to write").required = true;
    flags.Parsed("TYPE", "TYPE", mix_, ParseMix, MixNames()).required = true;
    flags.Parsed("--shard-size", "SIZE", shard_bytes_, ParseBytes,
                 "Write shards of at most this size, such as 48GB, and print their paths");
    flags.Count("--threads", threads_, 1, kMostThreads, "Default: one for each core");
  }

  absl::Status Run() override {
    WEFT_ASSIGN_OR_RETURN(const std::string input, FetchModel(input_));
    WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                          ConvertModel(input, output_, mix_, threads_, shard_bytes_));
    if (shard_bytes_ == kNoShardLimit) return absl::OkStatus();
    for (const std::string& path : paths) Print(path + "\n");
    return absl::OkStatus();
  }

 private:
  std::string input_;
  std::string output_;
  Mix mix_ = {};
  int64_t shard_bytes_ = kNoShardLimit;
  int threads_ = AvailableCores();
};

}  // namespace

std::unique_ptr<Command> MakeQuantizeCommand() { return std::make_unique<QuantizeCommand>(); }

}  // namespace weft
