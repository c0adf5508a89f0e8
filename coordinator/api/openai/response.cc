#include "coordinator/api/openai/response.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/random.h"
#include "base/status.h"
#include "coordinator/text/utf8.h"
#include "nlohmann/json.hpp"

namespace weft::openai {
namespace {

using Tokens = google::protobuf::RepeatedPtrField<v1::TokenInfo>;

// JSON has no infinity.
ClientJson LogprobOf(const v1::TokenInfo& token) {
  return token.has_logprob() ? ClientJson(std::max(token.logprob(), -9999.0F)) : ClientJson();
}

// Tokens are the keys of a map in completions, so parts of characters must differ there.
std::string NameOf(const v1::TokenInfo& token) {
  if (CheckUtf8(token.piece()).ok()) return token.text();
  std::string name = "bytes:";
  for (const uint8_t byte : token.piece()) name += fmt::format("\\x{:02x}", byte);
  return name;
}

ClientJson ChatToken(const v1::TokenInfo& token) {
  return {{"token", NameOf(token)},
          {"logprob", LogprobOf(token)},
          {"bytes", std::vector<uint8_t>(token.piece().begin(), token.piece().end())}};
}

ClientJson ChatLogprobs(const Tokens& tokens) {
  ClientJson content = ClientJson::array();
  for (const v1::TokenInfo& token : tokens) {
    ClientJson& others = content.emplace_back(ChatToken(token))["top_logprobs"];
    others = ClientJson::array();
    for (const v1::TokenInfo& other : token.top_logprobs()) others.push_back(ChatToken(other));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

ClientJson CompletionLogprobs(const Tokens& echoed, const Tokens& generated) {
  const ClientJson none = ClientJson::array();
  ClientJson lists = {
      {"tokens", none}, {"token_logprobs", none}, {"top_logprobs", none}, {"text_offset", none}};
  for (const Tokens* tokens : {&echoed, &generated}) {
    for (const v1::TokenInfo& token : *tokens) {
      ClientJson top;
      for (const v1::TokenInfo& other : token.top_logprobs()) {
        top.emplace(NameOf(other), LogprobOf(other));
      }
      if (token.has_logprob()) top.emplace(NameOf(token), LogprobOf(token));
      lists["tokens"].push_back(NameOf(token));
      lists["token_logprobs"].push_back(LogprobOf(token));
      lists["top_logprobs"].push_back(std::move(top));
      lists["text_offset"].push_back(token.text_offset());
    }
  }
  return lists;
}

ClientJson CallOf(const v1::ToolCall& call, bool streams) {
  ClientJson json;
  if (streams) json["index"] = call.index();
  if (!call.id().empty()) {
    json["id"] = call.id();
    json["type"] = "function";
    json["function"]["name"] = call.name();
  }
  json["function"]["arguments"] = call.arguments();
  return json;
}

// Adds to a message, or to a delta.
void AddContent(const v1::Choice& choice, bool streams, ClientJson& message) {
  if (!choice.text().empty()) message["content"] = choice.text();
  if (!choice.reasoning().empty()) message["reasoning_content"] = choice.reasoning();
  for (const v1::ToolCall& call : choice.tool_calls()) {
    message["tool_calls"].push_back(CallOf(call, streams));
  }
}

ClientJson EmptyMessage(bool has_tools) {
  return {{"role", "assistant"}, {"content", has_tools ? ClientJson() : ClientJson("")}};
}

void AddEnding(const v1::Choice& choice, ClientJson& json) {
  json["finish_reason"] = choice.finish_reason() == v1::FINISH_REASON_LENGTH       ? "length"
                          : choice.finish_reason() == v1::FINISH_REASON_TOOL_CALLS ? "tool_calls"
                                                                                   : "stop";
  if (choice.has_score()) json["score"] = choice.score();
}

}  // namespace

ResponseWriter::ResponseWriter(const Completion& completion, std::string model)
    : is_chat_(completion.requests[0].has_chat()),
      streams_(completion.streams),
      streams_usage_(completion.streams_usage),
      has_logprobs_(completion.requests[0].has_logprobs()),
      has_tools_(!completion.requests[0].chat().tools().empty()),
      choices_per_prompt_(completion.requests[0].n()),
      id_(fmt::format("{}-{:016x}", is_chat_ ? "chatcmpl" : "cmpl", RandomBits())),
      created_(std::time(nullptr)),
      model_(std::move(model)),
      has_begun_(completion.requests.size() * choices_per_prompt_) {}

std::string ResponseWriter::Whole(std::span<const v1::GenerateResponse> replies) {
  ClientJson choices = ClientJson::array();
  for (int prompt = 0; prompt < std::ssize(replies); ++prompt) {
    Count(replies[prompt].usage());
    for (const v1::Choice& choice : replies[prompt].choices()) {
      AddEnding(choice, choices.emplace_back(ChoiceOf(prompt, choice, replies[prompt])));
    }
  }
  ClientJson whole = Envelope(std::move(choices));
  whole["usage"] = Usage();
  return ToText(whole);
}

// As from OpenAI, a choice's role and its finish reason each have a chunk to themselves.
std::vector<std::string> ResponseWriter::Chunks(int prompt, const v1::GenerateResponse& part) {
  Count(part.usage());
  std::vector<std::string> chunks;
  const auto add = [&](ClientJson choice) {
    chunks.push_back(ToText(Envelope(ClientJson::array({std::move(choice)}))));
  };
  for (const v1::Choice& choice : part.choices()) {
    const auto blank = [&] {
      return ClientJson{{"index", IndexOf(prompt, choice)},
                        {is_chat_ ? "delta" : "text", is_chat_ ? ClientJson::object() : ""},
                        {"logprobs", nullptr},
                        {"finish_reason", nullptr}};
    };
    if (is_chat_ && !has_begun_[IndexOf(prompt, choice)]) {
      has_begun_[IndexOf(prompt, choice)] = true;
      ClientJson opening = blank();
      opening["delta"] = EmptyMessage(has_tools_);
      add(std::move(opening));
    }
    const bool has_tokens = !choice.tokens().empty() || !part.prompt_tokens().empty();
    if (!choice.text().empty() || !choice.reasoning().empty() || !choice.tool_calls().empty() ||
        (has_logprobs_ && has_tokens)) {
      add(ChoiceOf(prompt, choice, part));
    }
    if (choice.finish_reason() != v1::FINISH_REASON_UNSPECIFIED) {
      ClientJson ending = blank();
      AddEnding(choice, ending);
      add(std::move(ending));
    }
  }
  return chunks;
}

std::string ResponseWriter::UsageChunk() const {
  ClientJson chunk = Envelope(ClientJson::array());
  chunk["usage"] = Usage();
  return ToText(chunk);
}

uint32_t ResponseWriter::IndexOf(int prompt, const v1::Choice& choice) const {
  return prompt * choices_per_prompt_ + choice.index();
}

ClientJson ResponseWriter::ChoiceOf(int prompt, const v1::Choice& choice,
                                    const v1::GenerateResponse& part) const {
  ClientJson json = {{"index", IndexOf(prompt, choice)}};
  if (is_chat_) {
    ClientJson& message = json[streams_ ? "delta" : "message"];
    message = streams_ ? ClientJson::object() : EmptyMessage(has_tools_);
    AddContent(choice, streams_, message);
  } else {
    json["text"] = choice.text();
  }
  json["logprobs"] = !has_logprobs_ ? ClientJson()
                     : is_chat_     ? ChatLogprobs(choice.tokens())
                                    : CompletionLogprobs(part.prompt_tokens(), choice.tokens());
  json["finish_reason"] = nullptr;
  return json;
}

ClientJson ResponseWriter::Envelope(ClientJson choices) const {
  const char* chat_object = streams_ ? "chat.completion.chunk" : "chat.completion";
  ClientJson json = {{"id", id_},
                     {"object", is_chat_ ? chat_object : "text_completion"},
                     {"created", created_},
                     {"model", model_}};
  if (streams_usage_) json["usage"] = nullptr;
  json["choices"] = std::move(choices);
  return json;
}

ClientJson ResponseWriter::Usage() const {
  return {{"prompt_tokens", usage_.prompt_tokens()},
          {"completion_tokens", usage_.completion_tokens()},
          {"total_tokens", usage_.prompt_tokens() + usage_.completion_tokens()},
          {"prompt_tokens_details", {{"cached_tokens", usage_.cached_tokens()}}}};
}

void ResponseWriter::Count(const v1::Usage& usage) {
  usage_.set_prompt_tokens(usage_.prompt_tokens() + usage.prompt_tokens());
  usage_.set_completion_tokens(usage_.completion_tokens() + usage.completion_tokens());
  usage_.set_cached_tokens(usage_.cached_tokens() + usage.cached_tokens());
}

int HttpStatusOf(const absl::Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kUnimplemented:
      return 400;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kResourceExhausted:
      return DetailOf(error, Detail::kReason) == "disk_full" ? 507 : 429;
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

std::string ErrorJson(const absl::Status& error, int http_status) {
  const auto detail = [&](Detail kind) {
    const std::optional<std::string> text = DetailOf(error, kind);
    return text ? ClientJson(*text) : ClientJson();
  };
  const char* type = http_status == 429  ? "rate_limit_error"
                     : http_status < 500 ? "invalid_request_error"
                                         : "server_error";
  return ToText({{"error",
                  {{"message", Message(error)},
                   {"type", type},
                   {"param", detail(Detail::kField)},
                   {"code", detail(Detail::kReason)}}}});
}

}  // namespace weft::openai
