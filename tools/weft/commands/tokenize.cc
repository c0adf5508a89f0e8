#include "absl/strings/str_join.h"
#include "base/host.h"
#include "coordinator/text/tokenizer.h"
#include "model/gguf/model_file.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"
#include "tools/weft/models/resolve.h"

namespace weft {
namespace {

// It needs no workers, and no more of the model than its vocabulary.
class TokenizeCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Text("-m,--model", "MODEL", model_, kModelHelp).required = true;
    flags.Switch("--no-bos", no_bos_, "Leave out the start token");
    flags.Switch("--special", special_, "Read spellings of control tokens as those tokens");
  }

  absl::Status Run() override {
    WEFT_ASSIGN_OR_RETURN(const std::string path, ResolveAnyModel(model_, AvailableCores()));
    WEFT_ASSIGN_OR_RETURN(const auto file, gguf::ModelFile::Open(path));
    WEFT_ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Load(file->metadata()));
    WEFT_ASSIGN_OR_RETURN(const std::string text, ReadInput("-"));
    WEFT_ASSIGN_OR_RETURN(
        const std::vector<Token> ids,
        tokenizer->Encode(text, {.add_bos = !no_bos_, .parse_special = special_}));
    Print(fmt::format("[{}]\n", absl::StrJoin(ids, ", ")));
    return absl::OkStatus();
  }

 private:
  std::string model_;
  bool no_bos_ = false;
  bool special_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeTokenizeCommand() { return std::make_unique<TokenizeCommand>(); }

}  // namespace weft
