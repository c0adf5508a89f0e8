#include "coordinator/api/openai/batches.h"

#include "base/status.h"
#include "coordinator/api/openai/fields.h"
#include "nlohmann/json.hpp"

namespace weft::openai {
namespace {

ClientJson OrNull(const std::string& text) {
  return text.empty() ? ClientJson() : ClientJson(text);
}

const char* StatusName(v1::Job::State state) {
  if (state == v1::Job::STATE_RUNNING) return "in_progress";
  if (state == v1::Job::STATE_COMPLETED) return "completed";
  return state == v1::Job::STATE_CANCELLED ? "cancelled" : "failed";
}

ClientJson ErrorsOf(const v1::Job& job) {
  ClientJson errors = ClientJson::array();
  const auto add = [&](const char* code, const std::string& message, uint64_t line) {
    errors.push_back({{"code", code},
                      {"message", message},
                      {"param", nullptr},
                      {"line", line == 0 ? ClientJson() : ClientJson(line)}});
  };
  for (const v1::Problem& problem : job.problems())
    add("invalid_input", problem.message(), problem.line());
  if (!job.obstacle().empty()) add("waiting", job.obstacle(), 0);
  return errors.empty() ? ClientJson() : ClientJson{{"object", "list"}, {"data", errors}};
}

}  // namespace

absl::StatusOr<BatchRequest> ReadBatchRequest(std::string_view json) {
  WEFT_ASSIGN_OR_RETURN(const ClientJson root, ParseClientJson(json));
  if (!root.is_object()) return InvalidArgument("the request must be a JSON object");
  absl::Status status;
  Field body(root, status);
  BatchRequest request = {body["input_file_id"].Required().String().value_or("")};
  request.settings.set_endpoint(body["endpoint"].Required().String().value_or(""));
  request.settings.set_metadata(body["metadata"].Object());
  body["completion_window"].String();  // A job takes as long as it takes.
  body["output_expires_after"].RefuseIfPresent("files stay until they are deleted");
  body.RefuseOthers();
  WEFT_RETURN_IF_ERROR(status);
  return request;
}

ClientJson BatchJson(const v1::Job& job) {
  const auto ended_as = [&](v1::Job::State state) {
    return job.state() == state ? ClientJson(job.ended()) : ClientJson();
  };
  const bool has_begun = job.state() != v1::Job::STATE_FAILED;
  return {{"id", job.id()},
          {"object", "batch"},
          {"endpoint", job.settings().endpoint()},
          {"model", job.model().name()},
          {"errors", ErrorsOf(job)},
          {"input_file_id", job.input_file()},
          {"completion_window", "24h"},
          {"status", StatusName(job.state())},
          {"output_file_id", OrNull(job.output_file())},
          {"error_file_id", OrNull(job.error_file())},
          {"created_at", job.created()},
          {"in_progress_at", has_begun ? ClientJson(job.created()) : ClientJson()},
          {"expires_at", nullptr},
          {"finalizing_at", ended_as(v1::Job::STATE_COMPLETED)},
          {"completed_at", ended_as(v1::Job::STATE_COMPLETED)},
          {"failed_at", ended_as(v1::Job::STATE_FAILED)},
          {"expired_at", nullptr},
          {"cancelling_at", ended_as(v1::Job::STATE_CANCELLED)},
          {"cancelled_at", ended_as(v1::Job::STATE_CANCELLED)},
          {"request_counts",
           {{"total", job.requests()}, {"completed", job.succeeded()}, {"failed", job.failed()}}},
          {"usage",
           {{"input_tokens", job.prompt_tokens()},
            {"input_tokens_details", {{"cached_tokens", job.cached_tokens()}}},
            {"output_tokens", job.completion_tokens()},
            // They are not counted apart, and the client requires the field.
            {"output_tokens_details", {{"reasoning_tokens", 0}}},
            {"total_tokens", job.prompt_tokens() + job.completion_tokens()}}},
          {"metadata", ParseClientJson(job.settings().metadata()).value_or(nullptr)}};
}

ClientJson ListJson(ClientJson objects, bool has_more) {
  const ClientJson first = objects.empty() ? ClientJson() : objects.front()["id"];
  const ClientJson last = objects.empty() ? ClientJson() : objects.back()["id"];
  return {{"object", "list"},
          {"data", std::move(objects)},
          {"first_id", first},
          {"last_id", last},
          {"has_more", has_more}};
}

}  // namespace weft::openai
