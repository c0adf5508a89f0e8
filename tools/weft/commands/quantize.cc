#include "base/host.h"
#include "tools/weft/command.h"
#include "tools/weft/models/convert.h"
#include "tools/weft/models/resolve.h"

namespace weft {
namespace {

class QuantizeCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Text("IN", "MODEL", input_, kModelHelp).required = true;
    flags.Text("OUT", "FILE", output_, "The GGUF file to write").required = true;
    flags
        .Parsed("TYPE", "TYPE", type_, ParseOutputType,
                "F32, F16, BF16, Q8_0, Q5_1, Q5_0, Q4_1 or Q4_0")
        .required = true;
    flags.Count("--threads", threads_, 1, kMostThreads, "Default: one for each core");
  }

  absl::Status Run() override {
    WEFT_ASSIGN_OR_RETURN(const std::string input, FetchModel(input_));
    return ConvertModel(input, output_, type_, threads_);
  }

 private:
  std::string input_;
  std::string output_;
  TensorType type_ = TensorType::kQ8_0;
  int threads_ = AvailableCores();
};

}  // namespace

std::unique_ptr<Command> MakeQuantizeCommand() { return std::make_unique<QuantizeCommand>(); }

}  // namespace weft
