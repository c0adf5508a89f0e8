#include <unistd.h>

#include <iostream>

#include "absl/strings/ascii.h"
#include "base/log.h"
#include "coordinator/request_checks.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"
#include "tools/weft/reply.h"
#include "tools/weft/signals.h"
#include "tools/weft/target.h"

namespace weft {
namespace {

class ChatCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    DeclareReplyFlags(flags, opening_);
    target_.Declare(flags);
  }

  absl::Status Run() override {
    WEFT_RETURN_IF_ERROR(CheckSettings(opening_));
    StopSignals signals({SIGINT});
    WEFT_ASSIGN_OR_RETURN(const Client* client, target_.Connect());
    const bool interactive = isatty(STDIN_FILENO) != 0;
    if (interactive) PrintAside("Ctrl-C stops a reply. /clear starts over. Ctrl-D leaves.\n");
    v1::GenerateRequest conversation = opening_;
    while (true) {
      if (interactive) PrintAside("> ");
      std::string line;
      if (!std::getline(std::cin, line)) return absl::OkStatus();
      absl::StripTrailingAsciiWhitespace(&line);
      if (line == "/clear") {
        conversation = opening_;
      } else if (!line.empty()) {
        const absl::Status status =
            TakeTurn(*client, line, interactive ? signals.Arm() : std::stop_token(), conversation);
        signals.Disarm();
        if (!interactive) WEFT_RETURN_IF_ERROR(status);
        if (!status.ok()) LogError("{}", Message(status));
      }
    }
  }

 private:
  // A turn that fails leaves the conversation as it was.
  static absl::Status TakeTurn(const Client& client, const std::string& line,
                               const std::stop_token& stop, v1::GenerateRequest& conversation) {
    v1::GenerateRequest request = conversation;
    WEFT_RETURN_IF_ERROR(AddMessage("user", line, request));
    WEFT_ASSIGN_OR_RETURN(const std::string reply, PrintReply(client, request, stop));
    WEFT_RETURN_IF_ERROR(AddMessage("assistant", reply, request));
    conversation = std::move(request);
    return absl::OkStatus();
  }

  v1::GenerateRequest opening_;
  Target target_;
};

}  // namespace

std::unique_ptr<Command> MakeChatCommand() { return std::make_unique<ChatCommand>(); }

}  // namespace weft
