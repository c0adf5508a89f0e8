#include "tools/weft/reply.h"

#include <limits>
#include <utility>

#include "base/log.h"
#include "coordinator/text/utf8.h"
#include "proto/sampling.h"
#include "tools/weft/io.h"

namespace weft {
namespace {

void DeclareSamplingFlags(Flags& flags, v1::Sampling& sampling) {
  // The ranges are checked where the server's are defined, and before any model is loaded.
  const auto real = [&](const char* names, void (v1::Sampling::*set)(float),
                        const std::string& help) {
    flags.Add(names, "X", help, [&sampling, set](const std::string& text) {
      WEFT_ASSIGN_OR_RETURN(const float value, ParseNumber(text, -1e6F, 1e6F));
      (sampling.*set)(value);
      return CheckSampling(WithDefaults(sampling));
    });
  };
  flags.Group("Sampling");
  real("--temperature", &v1::Sampling::set_temperature,
       fmt::format("0 takes the likeliest token (default: {})", WithDefaults({}).temperature()));
  flags.Setter<int>(
      "--top-k", 0, kMostTokens, [&](int k) { sampling.set_top_k(k); },
      "Keep this many of the likeliest tokens");
  real("--top-p", &v1::Sampling::set_top_p, "Keep the likeliest tokens that hold this share");
  real("--min-p", &v1::Sampling::set_min_p, "Drop tokens under this share of the likeliest");
  real("--repeat-penalty", &v1::Sampling::set_repeat_penalty,
       "For tokens in the prompt or the reply; 1 is off");
  real("--frequency-penalty", &v1::Sampling::set_frequency_penalty,
       "For each time that a token is in the reply");
  real("--presence-penalty", &v1::Sampling::set_presence_penalty,
       "For a token that is in the reply");
  flags.Setter<uint64_t>(
      "--seed", 0, std::numeric_limits<uint64_t>::max(),
      [&](uint64_t seed) { sampling.set_seed(seed); }, "The same seed gives the same reply");
}

}  // namespace

void DeclareReplyFlags(Flags& flags, v1::GenerateRequest& request) {
  flags.Setter<int>(
      "-n,--max-tokens", 0, kMostTokens, [&](int count) { request.set_max_tokens(count); },
      "Most tokens in a reply");
  flags.Add("--system", "TEXT", "The system message",
            [&](const std::string& text) { return AddMessage("system", text, request); });
  flags.Add("--stop", "TEXT", "End the reply before this; may be repeated",
            [&](const std::string& text) {
              request.add_stop(text);
              return text.empty() ? InvalidArgument("it is empty") : CheckUtf8(text);
            });
  flags.Add("--ignore-eos", "", "Go on past the model's end tokens", [&](const std::string&) {
    request.set_ignore_eos(true);
    return absl::OkStatus();
  });
  flags.Add("--chat-template-kwargs", "JSON", "Variables for the chat template",
            [&](const std::string& json) {
              request.mutable_chat()->set_chat_template_kwargs(json);
              return CheckUtf8(json);
            });
  DeclareSamplingFlags(flags, *request.mutable_sampling());
  flags.Setter<int>(
      "--beams", 1, 64, [&](int width) { request.set_beam_width(width); },
      "Search with this many beams, in place of sampling");
  flags.Setter<float>(
      "--length-penalty", -10, 10, [&](float penalty) { request.set_length_penalty(penalty); },
      "More favours longer beams (default: 1)");
}

absl::Status AddMessage(const std::string& role, const std::string& content,
                        v1::GenerateRequest& request) {
  WEFT_RETURN_IF_ERROR(CheckUtf8(content));
  v1::Message& message = *request.mutable_chat()->add_messages();
  message.set_role(role);
  message.set_content(content);
  return absl::OkStatus();
}

absl::StatusOr<std::string> PrintReply(const Client& client, const v1::GenerateRequest& request,
                                       const std::stop_token& stop) {
  const Time start = Clock::now();
  std::optional<Time> first_token;
  std::string text;
  v1::Usage usage;
  bool is_thinking = false;
  const auto show = [&](const v1::GenerateResponse& part) {
    if (!first_token) first_token = Clock::now();
    const v1::Choice& choice = part.choices(0);
    PrintAside(choice.reasoning());
    is_thinking |= !choice.reasoning().empty();
    if (!choice.text().empty() && std::exchange(is_thinking, false)) PrintAside("\n\n");
    Print(choice.text());
    text += choice.text();
    usage = part.usage();
  };
  const absl::Status status = client.GenerateStream(request, show, {.stop = stop});
  if (first_token) Print("\n");
  if (!stop.stop_requested()) WEFT_RETURN_IF_ERROR(status);
  if (request.beam_width() > 0 && status.ok()) {
    LogInfo("prompt: {} tokens; best beam: {} tokens after {:.1f} s", usage.prompt_tokens(),
            usage.completion_tokens(), ToSeconds(Clock::now() - start));
  } else if (usage.completion_tokens() > 1) {
    const uint32_t computed = usage.prompt_tokens() - usage.cached_tokens();
    LogInfo(
        "prompt: {} cached tokens and {} at {:.1f} a second; reply: {} tokens at {:.1f} a second",
        usage.cached_tokens(), computed, computed / ToSeconds(*first_token - start),
        usage.completion_tokens(),
        (usage.completion_tokens() - 1) / ToSeconds(Clock::now() - *first_token));
  }
  return text;
}

}  // namespace weft
