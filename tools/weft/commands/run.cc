#include "coordinator/request_checks.h"
#include "coordinator/text/utf8.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"
#include "tools/weft/reply.h"
#include "tools/weft/target.h"

namespace weft {
namespace {

class RunCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Text("PROMPT", "TEXT", prompt_, "What to answer; - reads standard input").required = true;
    flags.Switch("--raw", raw_, "Continue the prompt, without the chat template");
    flags.Switch("--special", special_,
                 "With --raw, read spellings of control tokens as those tokens");
    DeclareReplyFlags(flags, request_);
    target_.Declare(flags);
  }

  absl::Status Run() override {
    if (!raw_ && special_) return InvalidArgument("--special needs --raw");
    if (raw_ && request_.has_chat()) {
      return InvalidArgument("--raw has no use for --system or template variables");
    }
    WEFT_RETURN_IF_ERROR(Annotate(SetPrompt(), "the prompt"));
    WEFT_RETURN_IF_ERROR(CheckSettings(request_));
    WEFT_ASSIGN_OR_RETURN(const Client* client, target_.Connect());
    return PrintReply(*client, request_).status();
  }

 private:
  absl::Status SetPrompt() {
    if (prompt_ == "-") {
      WEFT_ASSIGN_OR_RETURN(prompt_, ReadInput("-"));
    }
    if (!raw_) return AddMessage("user", prompt_, request_);
    request_.set_text(prompt_);
    request_.set_parse_special(special_);
    return CheckUtf8(prompt_);
  }

  std::string prompt_;
  bool raw_ = false;
  bool special_ = false;
  v1::GenerateRequest request_;
  Target target_;
};

}  // namespace

std::unique_ptr<Command> MakeRunCommand() { return std::make_unique<RunCommand>(); }

}  // namespace weft
