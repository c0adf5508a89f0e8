#include "coordinator/api/http/job_routes.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "coordinator/api/http/errors.h"
#include "coordinator/api/http/transfers.h"
#include "coordinator/api/openai/batches.h"
#include "coordinator/jobs/jobs.h"
#include "nlohmann/json.hpp"

namespace weft::http {
namespace {

using JsonAnswer = absl::StatusOr<ClientJson>;

struct JobCall {
  jobs::Jobs& jobs;
  Request request;
  std::string id;
  std::shared_ptr<Exchange> exchange;
};

void RespondWith(Exchange& exchange, const JsonAnswer& answer) {
  answer.ok() ? exchange.Respond({}, ToText(*answer)) : Refuse(exchange, answer.status());
}

const char* PurposeOf(const jobs::File& file) {
  return file.kind == jobs::File::Kind::kInput ? "batch" : "batch_output";
}

ClientJson FileJson(const jobs::File& file) {
  return {{"id", file.id},         {"object", "file"},
          {"bytes", file.bytes},   {"created_at", file.created},
          {"filename", file.name}, {"purpose", PurposeOf(file)},
          {"status", "processed"}};
}

absl::StatusOr<int> LimitOf(const Request& request, int usual, int most) {
  const std::optional<std::string> text = QueryParameter(request, "limit");
  if (int limit = usual; !text || (absl::SimpleAtoi(*text, &limit) && limit >= 1 && limit <= most))
    return limit;
  return WithDetail(InvalidArgument("limit must be a whole number from 1 to {}", most),
                    Detail::kField, "limit");
}

JsonAnswer GetFile(const JobCall& call) {
  WEFT_ASSIGN_OR_RETURN(const jobs::File file, call.jobs.store().GetFile(call.id));
  return FileJson(file);
}

JsonAnswer DeleteFile(const JobCall& call) {
  WEFT_RETURN_IF_ERROR(call.jobs.store().DeleteFile(call.id));
  return ClientJson{{"id", call.id}, {"object", "file"}, {"deleted", true}};
}

JsonAnswer ListFiles(const JobCall& call) {
  WEFT_ASSIGN_OR_RETURN(const int limit, LimitOf(call.request, 10000, 10000));
  WEFT_ASSIGN_OR_RETURN(std::vector<jobs::File> files, call.jobs.store().ListFiles());
  const std::string order = QueryParameter(call.request, "order").value_or("desc");
  if (order != "asc" && order != "desc") return InvalidArgument("order must be asc or desc");
  if (order == "desc") std::ranges::reverse(files);
  if (const std::optional<std::string> after = QueryParameter(call.request, "after")) {
    const auto last = std::ranges::find(files, *after, &jobs::File::id);
    if (last == files.end()) return NotFound("there is no file \"{:.200}\" to list after", *after);
    files.erase(files.begin(), last + 1);
  }
  if (const std::optional<std::string> purpose = QueryParameter(call.request, "purpose")) {
    std::erase_if(files, [&](const jobs::File& file) { return PurposeOf(file) != *purpose; });
  }
  ClientJson objects = ClientJson::array();
  for (int i = 0; i < limit && i < std::ssize(files); ++i) objects.push_back(FileJson(files[i]));
  return openai::ListJson(std::move(objects), std::ssize(files) > limit);
}

JsonAnswer CreateBatch(const JobCall& call) {
  WEFT_ASSIGN_OR_RETURN(openai::BatchRequest request, openai::ReadBatchRequest(call.request.body));
  WEFT_ASSIGN_OR_RETURN(const jobs::File input, call.jobs.store().GetFile(request.input_file));
  request.settings.set_name(input.name);
  request.settings.set_raw(request.settings.endpoint() == PathOf(openai::Endpoint::kCompletions));
  const std::stop_token gone = call.exchange->gone();
  WEFT_ASSIGN_OR_RETURN(const v1::Job job,
                        call.jobs.Submit({.settings = request.settings, .input = input},
                                         [&] { return gone.stop_requested(); }));
  return openai::BatchJson(job);
}

JsonAnswer GetBatch(const JobCall& call) {
  WEFT_ASSIGN_OR_RETURN(const v1::Job job, call.jobs.Get(call.id));
  return openai::BatchJson(job);
}

JsonAnswer CancelBatch(const JobCall& call) {
  WEFT_ASSIGN_OR_RETURN(const v1::Job job, call.jobs.Cancel(call.id));
  return openai::BatchJson(job);
}

JsonAnswer ListBatches(const JobCall& call) {
  WEFT_ASSIGN_OR_RETURN(const int limit, LimitOf(call.request, 20, 100));
  WEFT_ASSIGN_OR_RETURN(
      const v1::JobList list,
      call.jobs.List({QueryParameter(call.request, "after").value_or(""), limit}));
  ClientJson objects = ClientJson::array();
  for (const v1::Job& job : list.jobs()) objects.push_back(openai::BatchJson(job));
  return openai::ListJson(std::move(objects), list.has_more());
}

}  // namespace

void AddJobRoutes(jobs::Jobs* jobs, Background& background, Router& router) {
  const auto add = [&](const char* method, const char* pattern, TaskQueue& queue,
                       const std::function<void(const JobCall&)>& serve) {
    router.Add(
        method, pattern, [=, &queue](Request request, const std::string& id, Responder exchange) {
          if (jobs == nullptr) return Refuse(*exchange, jobs::NoJobs());
          queue.Post(
              [serve, call = JobCall{*jobs, std::move(request), id, exchange}] { serve(call); });
        });
  };
  const auto json = [](JsonAnswer (*answer)(const JobCall&)) {
    return [answer](const JobCall& call) { RespondWith(*call.exchange, answer(call)); };
  };
  TaskQueue& queue = background.store;
  add("POST", "/v1/files", queue, [&queue](const JobCall& call) {
    ReceiveFile(call.jobs.store(), queue, call.request, call.exchange,
                [exchange = call.exchange](const absl::StatusOr<jobs::File>& file) {
                  file.ok() ? RespondWith(*exchange, FileJson(*file))
                            : Refuse(*exchange, file.status());
                });
  });
  add("GET", "/v1/files/*/content", queue, [&queue](const JobCall& call) {
    const absl::StatusOr<jobs::File> file = call.jobs.store().GetFile(call.id);
    if (!file.ok()) return Refuse(*call.exchange, file.status());
    SendFile(call.jobs.store().Read(*file), queue, call.exchange);
  });
  add("GET", "/v1/files", queue, json(ListFiles));
  add("GET", "/v1/files/*", queue, json(GetFile));
  add("DELETE", "/v1/files/*", background.long_store_work, json(DeleteFile));
  add("POST", "/v1/batches", background.long_store_work, json(CreateBatch));
  add("GET", "/v1/batches", queue, json(ListBatches));
  add("POST", "/v1/batches/*/cancel", queue, json(CancelBatch));
  add("GET", "/v1/batches/*", queue, json(GetBatch));
}

bool IsUpload(const Request& request) {
  return request.method == "POST" && request.path == "/v1/files";
}

}  // namespace weft::http
