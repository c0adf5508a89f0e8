#include "coordinator/api/http/routes.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/status.h"
#include "coordinator/api/http/completion.h"
#include "coordinator/api/http/errors.h"
#include "coordinator/api/http/job_routes.h"
#include "coordinator/api/http/page.h"
#include "coordinator/api/http/router.h"
#include "nlohmann/json.hpp"
#include "proto/json.h"

namespace weft::http {
namespace {

absl::Status Readiness(const ApiContext& api, const v1::ClusterStatus& status) {
  WEFT_RETURN_IF_ERROR(api.gate.status());
  if (status.state() == v1::ClusterStatus::STATE_SERVING) return absl::OkStatus();
  return Unavailable("{}", status.detail());
}

void AddOpenAi(const ApiContext& api, TaskQueue& background, Router& router) {
  for (const openai::Endpoint endpoint :
       {openai::Endpoint::kChat, openai::Endpoint::kCompletions}) {
    router.Add(
        "POST", PathOf(endpoint),
        [api, &background, endpoint](Request request, const std::string&, Responder exchange) {
          Complete(api, background, endpoint, std::move(request.body), exchange);
        });
  }

  const std::string& name = api.model.description().name();
  const auto model = [api, name, created = std::time(nullptr)] {
    return ClientJson{{"id", name},
                      {"object", "model"},
                      {"created", created},
                      {"owned_by", "weft"},
                      {"max_model_len", api.engine.Status().context_tokens()}};
  };
  const auto list = [model](const Request&, const std::string&, Responder exchange) {
    exchange->Respond({}, ToText({{"object", "list"}, {"data", ClientJson::array({model()})}}));
  };
  const auto retrieve = [model, name](const Request&, const std::string& id, Responder exchange) {
    if (id == name) return exchange->Respond({}, ToText(model()));
    Refuse(*exchange, WithDetail(NotFound("the model is \"{}\", not \"{}\"", name, id),
                                 Detail::kReason, "model_not_found"));
  };
  router.Add("GET", "/v1/models", list);
  router.Add("GET", "/v1/models/*", retrieve);
}

void AddOperations(const ApiContext& api, Router& router) {
  const auto get = [&](std::string_view path, const std::function<void(Exchange&)>& serve) {
    router.Add("GET", path, [serve](const Request&, const std::string&, Responder exchange) {
      serve(*exchange);
    });
  };
  constexpr std::string_view kOk = R"({"status":"ok"})";
  get("/live", [=](Exchange& exchange) { exchange.Respond({}, std::string(kOk)); });
  get("/health", [=](Exchange& exchange) {
    const absl::Status ready = Readiness(api, api.engine.Status());
    ready.ok() ? exchange.Respond({}, std::string(kOk)) : Refuse(exchange, ready);
  });
  get("/status",
      [api](Exchange& exchange) { exchange.Respond({}, FormatJson(api.engine.Status())); });
  get("/metrics", [api](Exchange& exchange) {
    const v1::ClusterStatus status = api.engine.Status();
    exchange.Respond({.type = "text/plain; version=0.0.4; charset=utf-8"},
                     api.metrics.Render(status, Readiness(api, status).ok()));
  });
  for (const PageFile& file : PageFiles()) {
    get(file.path, [&file](Exchange& exchange) {
      constexpr char kPolicy[] = "default-src 'self'; img-src data:; frame-ancestors 'self'";
      exchange.Respond({.type = file.type, .fields = {{"Content-Security-Policy", kPolicy}}},
                       std::string(file.contents));
    });
  }
}

// Schedulers' probes carry no key, and the page asks for one.
bool IsPublic(std::string_view path) {
  return path == "/health" || path == "/live" ||
         std::ranges::count(PageFiles(), path, &PageFile::path) > 0;
}

}  // namespace

Handlers MakeRoutes(const ApiContext& api, Background& background) {
  Router router;
  AddOpenAi(api, background.large_json, router);
  AddJobRoutes(api.jobs, background, router);
  AddOperations(api, router);
  const auto admit = [api](const Request& request) {
    if (IsPublic(request.path)) return absl::OkStatus();
    return api.access.AdmitClient({.authorization = request.authorization});
  };
  return {.admit = admit,
          .is_upload = IsUpload,
          .serve = std::bind_front(&Router::Dispatch, std::move(router)),
          .refuse = [](Exchange& exchange, const absl::Status& error, int status) {
            RefuseWith(exchange, error, {.status = status});
          }};
}

}  // namespace weft::http
