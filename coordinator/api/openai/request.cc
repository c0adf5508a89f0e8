#include "coordinator/api/openai/request.h"

#include <algorithm>
#include <cfloat>
#include <limits>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "coordinator/api/openai/chat_fields.h"
#include "coordinator/api/openai/fields.h"
#include "nlohmann/json.hpp"

namespace weft::openai {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
constexpr size_t kMostChoices = 256;  // Of all prompts together.
constexpr size_t kMostCopiedBytes = 32 << 20;
constexpr int kDefaultCompletionTokens = 16;
constexpr char kAnyObject[] = R"({"type": "object"})";

void ReadIds(const Field& list, google::protobuf::RepeatedField<int32_t>& ids) {
  for (const Field& id : list.Items()) ids.Add(id.Integer(0, kLargest).value_or(0));
}

void ReadLogitBias(const Field& biases, v1::Sampling& sampling) {
  if (!biases) return;
  if (!biases->is_object()) return biases.Fail("must be an object");
  for (const auto& [key, bias] : biases->items()) {
    int32_t token = 0;
    if (!absl::SimpleAtoi(key, &token) || !bias.is_number()) {
      return biases.Fail(fmt::format("must map token ids to numbers, and \"{}\" does not", key));
    }
    (*sampling.mutable_logit_bias())[token] = bias.get<float>();
  }
}

void ReadSampling(Field& body, v1::Sampling& sampling) {
  using Sampling = v1::Sampling;
  for (const auto& [name, set] : {std::pair{"temperature", &Sampling::set_temperature},
                                  {"top_p", &Sampling::set_top_p},
                                  {"min_p", &Sampling::set_min_p},
                                  {"repeat_penalty", &Sampling::set_repeat_penalty},
                                  {"frequency_penalty", &Sampling::set_frequency_penalty},
                                  {"presence_penalty", &Sampling::set_presence_penalty}}) {
    if (const std::optional<float> value = body[name].Number()) (sampling.*set)(*value);
  }
  if (sampling.has_top_p() && sampling.top_p() == 0) sampling.set_top_p(FLT_MIN);
  // Some clients write -1 for "all".
  sampling.set_top_k(std::max<int64_t>(body["top_k"].Integer(-1, kLargest).value_or(0), 0));
  if (const Field seed = body["seed"]; seed && seed->is_number_integer()) {
    sampling.set_seed(seed->get<uint64_t>());
  } else if (seed) {
    seed.Fail("must be a whole number of at most 64 bits");
  }
  ReadLogitBias(body["logit_bias"], sampling);
}

std::string ReadSchema(Field format) {
  if (!format) return "";
  const Field type = format["type"].Required();
  const std::string name = type.String().value_or("text");
  std::string schema;
  if (name == "json_schema") {
    Field wrapper = format["json_schema"].Required();
    schema = wrapper["schema"].Object();
    wrapper.Ignore({"name", "description", "strict"});
    wrapper.RefuseOthers();
  } else if (name != "json_object" && name != "text") {
    type.Fail(R"(must be "text", "json_object" or "json_schema")");
  }
  format.RefuseOthers();
  return name != "text" && schema.empty() ? kAnyObject : schema;
}

void ReadCommonFields(Field& body, v1::GenerateRequest& request) {
  for (const char* name : {"max_tokens", "max_completion_tokens"}) {
    if (const auto count = body[name].Integer(0, kLargest)) request.set_max_tokens(*count);
  }
  request.set_n(body["n"].Integer(1, 128).value_or(1));
  const Field stop = body["stop"];
  for (const Field& one : stop && stop->is_array() ? stop.Items() : std::vector{stop}) {
    if (const std::string text = one.String().value_or(""); !text.empty()) request.add_stop(text);
  }
  ReadSampling(body, *request.mutable_sampling());
  request.set_json_schema(ReadSchema(body["response_format"]));
  request.set_beam_width(body["beam_width"].Integer(0, 64).value_or(0));
  if (const auto penalty = body["length_penalty"].Number()) request.set_length_penalty(*penalty);
  request.set_ignore_eos(body["ignore_eos"].Bool().value_or(false));
  request.set_no_prefix_cache(body["no_prefix_cache"].Bool().value_or(false));
  ReadIds(body["forced_token_ids"], *request.mutable_forced_token_ids());
  body["model"].String();  // A server has one model, whatever a client calls it.
  // None of these changes a reply.
  body.Ignore({"user", "metadata", "safety_identifier", "service_tier", "prediction",
               "prompt_cache_key", "prompt_cache_retention"});
}

void ReadChatFields(Field& body, v1::GenerateRequest& request) {
  ReadChat(body, *request.mutable_chat());
  const Field top = body["top_logprobs"];
  const int64_t alternatives = top.Integer(0, 20).value_or(0);
  if (body["logprobs"].Bool().value_or(false)) {
    request.set_logprobs(alternatives);
  } else if (alternatives > 0) {
    top.Fail("needs logprobs to be true");
  }
  if (const Field store = body["store"]; store.Bool().value_or(false)) store.RefuseIfPresent();
  for (const Field& modality : body["modalities"].Items()) {
    if (modality.String() != "text") modality.Fail("must be \"text\"");
  }
}

void ReadCompletionFields(Field& body, v1::GenerateRequest& request) {
  if (!request.has_max_tokens()) request.set_max_tokens(kDefaultCompletionTokens);
  if (const auto count = body["logprobs"].Integer(0, 20)) request.set_logprobs(*count);
  request.set_echo(body["echo"].Bool().value_or(false));
  request.set_parse_special(body["parse_special"].Bool().value_or(false));
  const Field best_of = body["best_of"];
  if (best_of.Integer(1, kLargest) > request.n()) best_of.Fail("may not be over n: use beam_width");
  if (const Field suffix = body["suffix"]; suffix.String() > "") suffix.RefuseIfPresent();
}

// A text, a list of ids, or a list of either.
std::vector<v1::GenerateRequest> ForEachPrompt(const Field& prompt,
                                               const v1::GenerateRequest& common) {
  if (!prompt) return {};
  const bool is_list = prompt->is_array() && !prompt->empty() && !prompt->front().is_number();
  if (is_list && prompt->size() * common.n() > kMostChoices) {
    prompt.Fail(fmt::format("has {} prompts for {} choices each, but there may be {} in all",
                            prompt->size(), common.n(), kMostChoices));
    return {};
  }
  if (is_list && prompt->size() * common.ByteSizeLong() > kMostCopiedBytes) {
    prompt.Fail(
        "has too many prompts for so large a schema, or so much of stops and forced tokens");
    return {};
  }
  std::vector<v1::GenerateRequest> requests;
  for (const Field& one : is_list ? prompt.Items() : std::vector{prompt}) {
    v1::GenerateRequest& request = requests.emplace_back(common);
    if (one && one->is_array()) {
      ReadIds(one, *request.mutable_token_ids()->mutable_ids());
    } else {
      request.set_text(one.String().value_or(""));
    }
  }
  return requests;
}

}  // namespace

absl::StatusOr<Completion> ReadCompletion(Endpoint endpoint, std::string_view json) {
  WEFT_ASSIGN_OR_RETURN(const ClientJson root, ParseClientJson(json));
  return ReadCompletionFrom(endpoint, root);
}

absl::StatusOr<Completion> ReadCompletionFrom(Endpoint endpoint, const ClientJson& root) {
  if (!root.is_object()) return InvalidArgument("the request must be a JSON object");
  absl::Status status;
  Field body(root, status);
  Completion completion = {.streams = body["stream"].Bool().value_or(false)};
  Field options = body["stream_options"];
  completion.streams_usage = options["include_usage"].Bool().value_or(false);
  options.Ignore({"include_obfuscation"});
  options.RefuseOthers();

  v1::GenerateRequest request;
  ReadCommonFields(body, request);
  if (endpoint == Endpoint::kChat) {
    ReadChatFields(body, request);
    completion.requests.push_back(std::move(request));
  } else {
    ReadCompletionFields(body, request);
    completion.requests = ForEachPrompt(body["prompt"].Required(), request);
  }
  body.RefuseOthers();
  WEFT_RETURN_IF_ERROR(status);
  return completion;
}

}  // namespace weft::openai
