#include <cmath>
#include <deque>
#include <future>

#include "base/log.h"
#include "coordinator/text/utf8.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"
#include "tools/weft/target.h"

namespace weft {
namespace {

constexpr int64_t kDefaultWindow = 512;
constexpr size_t kWindowsInFlight = 4;  // Enough to keep a pipeline full.

// As llama.cpp does it: a window starts with the start token, if the model has one, and its first
// half is only context.
v1::GenerateRequest WindowRequest(std::span<const int32_t> tokens, const v1::Model& model) {
  v1::GenerateRequest request;
  auto& ids = *request.mutable_token_ids()->mutable_ids();
  ids.Add(tokens.begin(), tokens.end());
  if (model.has_bos_token_id()) ids[0] = model.bos_token_id();
  request.set_score_prompt_from(tokens.size() / 2 + 1);
  request.set_max_tokens(0);
  return request;
}

class PerplexityCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags
        .Path("-f,--file", "FILE", path_,
              "The text, which is cut into windows of --ctx tokens (default: 512)")
        .required = true;
    flags.Count("--chunks", most_windows_, 1, kMostTokens, "Most windows to score");
    flags.Switch("--json", json_, "Print JSON");
    target_.Declare(flags, "--ctx");
  }

  absl::Status Run() override {
    int64_t& window = target_.cluster_flags().coordinator.cluster.placement.context_tokens;
    if (window == 0)
      window = target_.cluster_flags().coordinator.model.rope.context = kDefaultWindow;
    if (window < 3) return InvalidArgument("a window of {} tokens has none to score", window);
    v1::TokenizeRequest text;
    WEFT_ASSIGN_OR_RETURN(*text.mutable_text(), ReadInput(path_));
    WEFT_RETURN_IF_ERROR(Annotate(CheckUtf8(text.text()), path_));

    WEFT_ASSIGN_OR_RETURN(const Client* client, target_.Connect());
    WEFT_ASSIGN_OR_RETURN(const v1::TokenizeResponse tokens, client->Tokenize(text));
    const int64_t windows = std::min(tokens.ids_size() / window, most_windows_);
    if (windows == 0) {
      return InvalidArgument("{} has {} tokens, fewer than a window of {}", path_,
                             tokens.ids_size(), window);
    }
    WEFT_RETURN_IF_ERROR(
        Score(*client, {tokens.ids().data(), static_cast<size_t>(windows * window)}, window));

    Print(json_ ? fmt::format("{{\"perplexity\": {}, \"chunks\": {}, \"tokens\": {}}}\n",
                              Perplexity(), windows, scored_)
                : fmt::format("perplexity {:.4f} over {} tokens in {} windows\n", Perplexity(),
                              scored_, windows));
    return absl::OkStatus();
  }

 private:
  absl::Status Score(const Client& client, std::span<const int32_t> tokens, size_t window) {
    WEFT_ASSIGN_OR_RETURN(const v1::Model model, client.GetModel());
    const size_t windows = tokens.size() / window;
    std::deque<std::future<absl::StatusOr<v1::GenerateResponse>>> replies;
    for (size_t done = 0, sent = 0; done < windows; ++done) {
      for (; sent < windows && replies.size() < kWindowsInFlight; ++sent) {
        replies.push_back(std::async(std::launch::async, [&, sent] {
          return client.Generate(WindowRequest(tokens.subspan(sent * window, window), model));
        }));
      }
      WEFT_ASSIGN_OR_RETURN(const v1::GenerateResponse reply, replies.front().get());
      replies.pop_front();
      for (const v1::TokenInfo& token : reply.prompt_tokens()) log_probability_ += token.logprob();
      scored_ += reply.prompt_tokens_size();
      LogInfo("window {} of {}: {:.4f}", done + 1, windows, Perplexity());
    }
    return absl::OkStatus();
  }

  double Perplexity() const { return std::exp(-log_probability_ / scored_); }

  std::string path_;
  int64_t most_windows_ = kMostTokens;
  bool json_ = false;
  Target target_;
  double log_probability_ = 0;
  int64_t scored_ = 0;
};

}  // namespace

std::unique_ptr<Command> MakePerplexityCommand() { return std::make_unique<PerplexityCommand>(); }

}  // namespace weft
