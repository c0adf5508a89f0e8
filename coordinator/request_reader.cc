#include "coordinator/request_reader.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "coordinator/chat/reply_grammar.h"
#include "coordinator/reply/beam_search.h"
#include "coordinator/reply/prompt_text.h"
#include "coordinator/request_checks.h"
#include "proto/sampling.h"

namespace weft {
namespace {

// Over all its choices or beams, alternatives included. A reply may have to wait in memory.
constexpr int64_t kMostTokensInAReply = 1 << 21;
constexpr int64_t kMostEchoedBytes = 32 << 20;

absl::StatusOr<std::vector<Token>> ReadTokens(std::string_view field,
                                              const google::protobuf::RepeatedField<int32_t>& ids,
                                              int vocabulary) {
  for (const Token id : ids) {
    if (id < 0 || id >= vocabulary) {
      return InvalidArgument("{} has {}, but the model's ids are 0 to {}", field, id,
                             vocabulary - 1);
    }
  }
  return std::vector<Token>(ids.begin(), ids.end());
}

absl::StatusOr<std::vector<Token>> ReadPrompt(const ServedModel& model,
                                              const v1::GenerateRequest& request) {
  if (request.has_text()) {
    return model.EncodeText(request.text(), {.parse_special = request.parse_special()});
  }
  if (request.has_token_ids()) {
    return ReadTokens("token_ids", request.token_ids().ids(), model.spec().vocabulary);
  }
  if (request.has_chat()) return model.EncodeChat(request.chat());
  return InvalidArgument("the request has no prompt: give text, token_ids or chat");
}

absl::StatusOr<Request> ForScheduler(const ServedModel& model, const v1::GenerateRequest& request) {
  const int vocabulary = model.spec().vocabulary;
  Request read;
  WEFT_RETURN_IF_ERROR(CheckLogitBias(request.sampling(), vocabulary));
  *read.setup.mutable_sampling() = WithDefaults(request.sampling());
  if (request.has_logprobs()) read.setup.set_logprobs(request.logprobs());
  read.setup.set_logits(request.logits());
  WEFT_ASSIGN_OR_RETURN(read.prompt, ReadPrompt(model, request));
  WEFT_ASSIGN_OR_RETURN(read.forced,
                        ReadTokens("forced_token_ids", request.forced_token_ids(), vocabulary));
  read.sequences = std::max<int>(request.n(), 1);
  const int64_t width = std::max<int>(read.sequences, request.beam_width());
  read.max_tokens = kMostTokensInAReply / (width * (1 + request.logprobs()));
  if (request.has_max_tokens()) {
    read.max_tokens = std::min<int64_t>(request.max_tokens(), *read.max_tokens);
  }
  if (request.has_score_prompt_from()) read.score_from = std::max(request.score_prompt_from(), 1U);
  if (request.echo() && request.has_logprobs()) read.score_from = 1;
  if (!request.ignore_eos()) read.end_tokens = model.end_tokens();
  read.shares_prefix = !request.no_prefix_cache();
  return read;
}

ReplySpec ForReply(const ServedModel& model, const v1::GenerateRequest& request,
                   const Request& read) {
  const std::span<const Token> prompt = read.prompt;
  ReplySpec reply = {.tokenizer = &model.tokenizer(),
                     .choices = read.sequences,
                     .end_tokens = read.end_tokens,
                     .stops = {request.stop().begin(), request.stop().end()},
                     .is_chat = request.has_chat(),
                     .prompt_tokens = std::ssize(prompt),
                     .score_from = read.score_from.value_or(0)};
  if (request.has_logprobs()) reply.logprobs = request.logprobs();
  if (request.has_chat()) {
    reply.syntax =
        SyntaxOfReply(request, prompt, model.dialect(), model.marker_tokens(), model.tokenizer());
    // With the prompt in it, the turns of a seeded conversation get different ids.
    reply.call_seed =
        XXH3_64bits_withSeed(prompt.data(), prompt.size_bytes(), read.setup.sampling().seed());
  } else if (request.echo() || request.has_logprobs()) {
    std::string text =
        request.has_text() ? request.text() : TextOfTokens(prompt, model.tokenizer());
    if (request.has_logprobs()) reply.text_offsets = TextOffsets(prompt, text, model.tokenizer());
    if (request.echo()) reply.echo = std::move(text);
    if (request.echo() && request.has_logprobs() && !prompt.empty()) reply.echoed_token = prompt[0];
  }
  return reply;
}

absl::Status CheckEcho(const ReplySpec& reply) {
  const int64_t tokens = reply.echoed_token ? reply.prompt_tokens * (1 + *reply.logprobs) : 0;
  if (reply.choices == 1 || (reply.choices * tokens <= kMostTokensInAReply &&
                             reply.choices * std::ssize(reply.echo) <= kMostEchoedBytes)) {
    return absl::OkStatus();
  }
  return InvalidArgument("the prompt is too long to echo {} times: lower n or logprobs",
                         reply.choices);
}

void SearchBeams(const v1::GenerateRequest& request, Work& work) {
  work.reply.beam_width = static_cast<int>(request.beam_width());
  if (request.has_length_penalty()) work.reply.length_penalty = request.length_penalty();
  work.request.guidance = Guidance::kBeams;
  work.request.sequences = 1;
  work.request.setup.mutable_sampling()->set_temperature(0);
  work.request.setup.set_logprobs(
      std::max<int>(request.logprobs(), BeamSearch::TokensToList(work.reply.beam_width)));
}

absl::Status Constrain(const ServedModel& model, const v1::GenerateRequest& request, Work& work) {
  grammar::Grammar grammar;
  WEFT_ASSIGN_OR_RETURN(const grammar::Rule root,
                        ReplyGrammar(request, work.reply.syntax, grammar));
  work.reply.constraint = std::make_unique<grammar::Constraint>(
      std::move(grammar), root,
      grammar::Constraint::Tokens{model.spec().vocabulary, &model.token_trie(),
                                  work.reply.syntax.markers, model.end_tokens()},
      work.reply.choices);
  WEFT_ASSIGN_OR_RETURN(work.request.first_mask, work.reply.constraint->After(0, ""));
  work.request.guidance = Guidance::kMasks;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Work> ReadRequest(const ServedModel& model, const v1::GenerateRequest& request) {
  WEFT_RETURN_IF_ERROR(CheckSettings(request));
  Work work;
  WEFT_ASSIGN_OR_RETURN(work.request, ForScheduler(model, request));
  work.reply = ForReply(model, request, work.request);
  WEFT_RETURN_IF_ERROR(CheckEcho(work.reply));
  if (request.beam_width() > 0 && work.request.max_tokens > 0) SearchBeams(request, work);
  if (IsConstrained(request)) WEFT_RETURN_IF_ERROR(Constrain(model, request, work));
  return work;
}

}  // namespace weft
