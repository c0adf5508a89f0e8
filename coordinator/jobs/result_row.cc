#include "coordinator/jobs/result_row.h"

#include <xxhash.h>

#include "base/status.h"
#include "coordinator/api/openai/response.h"
#include "nlohmann/json.hpp"

namespace weft::jobs {
namespace {

uint64_t RowId(const v1::Job& job, int64_t position) {
  const std::string unique = job.id() + job.input_file();
  return XXH3_64bits_withSeed(unique.data(), unique.size(), position);
}

// The body is JSON already, and may be large.
v1::Result RowOf(const v1::Job& job, int64_t position, const ClientJson& custom_id, int http_status,
                 const std::string& body, const ClientJson& error) {
  v1::Result result;
  result.set_position(position);
  result.set_failed(!error.is_null());
  result.set_json(fmt::format(R"({},"custom_id":{},"response":{{"status_code":{},)"
                              R"("request_id":"req_{:016x}","body":{}}},"error":{}}})",
                              StartOfRow(job, position), ToText(custom_id), http_status,
                              RowId(job, position), body, ToText(error)));
  return result;
}

}  // namespace

std::string StartOfRow(const v1::Job& job, int64_t position) {
  return fmt::format(R"({{"id":"batch_req_{:016x}")", RowId(job, position));
}

Outcome Success(const v1::Job& job, int64_t position, const ClientJson& custom_id,
                const openai::Completion& completion,
                std::span<const v1::GenerateResponse> replies) {
  openai::ResponseWriter writer(completion, job.model().name());
  const std::string body = writer.Whole(replies);
  return {RowOf(job, position, custom_id, 200, body, nullptr), writer.usage()};
}

Outcome Failure(const v1::Job& job, int64_t position, const ClientJson& custom_id,
                const absl::Status& error) {
  const int status = openai::HttpStatusOf(error);
  const std::string code =
      DetailOf(error, Detail::kReason).value_or(status < 500 ? "invalid_request" : "server_error");
  return {RowOf(job, position, custom_id, status, openai::ErrorJson(error, status),
                {{"code", code}, {"message", Message(error)}})};
}

}  // namespace weft::jobs
