#include "coordinator/api/http/routes.h"

#include <curl/curl.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <utility>

#include "base/status.h"
#include "coordinator/api/http/completion.h"
#include "coordinator/api/http/errors.h"
#include "coordinator/api/http/page.h"
#include "nlohmann/json.hpp"
#include "proto/json.h"

namespace weft::http {
namespace {

using Responder = const std::shared_ptr<Exchange>&;

struct Route {
  std::string_view method;
  std::function<void(Request, Responder)> serve;
};

// By path. One that ends in a star takes all that start like it.
using Routes = std::map<std::string_view, Route>;

std::string PercentDecoded(std::string_view text) {
  int length = 0;
  const std::unique_ptr<char, void (*)(void*)> decoded(
      curl_easy_unescape(nullptr, std::string(text).c_str(), 0, &length), curl_free);
  return {decoded.get(), static_cast<size_t>(length)};
}

absl::Status Readiness(const ApiContext& api, const v1::ClusterStatus& status) {
  WEFT_RETURN_IF_ERROR(api.gate.status());
  if (status.state() == v1::ClusterStatus::STATE_SERVING) return absl::OkStatus();
  return Unavailable("{}", status.detail());
}

void AddOpenAi(const ApiContext& api, TaskQueue& background, Routes& routes) {
  for (const auto& entry : {std::pair{"/v1/chat/completions", openai::Endpoint::kChat},
                            {"/v1/completions", openai::Endpoint::kCompletions}}) {
    routes[entry.first] = {"POST", [api, &background, entry](Request request, Responder exchange) {
                             Complete(api, background, entry.second, std::move(request.body),
                                      exchange);
                           }};
  }

  const std::string& name = api.model.description().name();
  const auto model = [api, name, created = std::time(nullptr)] {
    return ClientJson{{"id", name},
                      {"object", "model"},
                      {"created", created},
                      {"owned_by", "weft"},
                      {"max_model_len", api.engine.Status().context_tokens()}};
  };
  const auto list = [model](const Request&, Responder exchange) {
    exchange->Respond({}, ToText({{"object", "list"}, {"data", ClientJson::array({model()})}}));
  };
  const auto retrieve = [model, name](const Request& request, Responder exchange) {
    const std::string id = PercentDecoded(request.path.substr(std::strlen("/v1/models/")));
    if (id == name) return exchange->Respond({}, ToText(model()));
    Refuse(*exchange, WithDetail(NotFound("the model is \"{}\", not \"{}\"", name, id),
                                 Detail::kReason, "model_not_found"));
  };
  routes["/v1/models"] = {"GET", list};
  routes["/v1/models/*"] = {"GET", retrieve};
}

void AddOperations(const ApiContext& api, Routes& routes) {
  const auto get = [&](std::string_view path, const std::function<void(Exchange&)>& serve) {
    routes[path] = {"GET", [serve](const Request&, Responder exchange) { serve(*exchange); }};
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
      constexpr std::string_view kPolicy =
          "default-src 'self'; img-src data:; frame-ancestors 'self'";
      exchange.Respond({.type = file.type, .fields = {{"Content-Security-Policy", kPolicy}}},
                       std::string(file.contents));
    });
  }
}

const Route* FindRoute(const Routes& routes, std::string_view path) {
  for (const auto& [pattern, route] : routes) {
    if (path == pattern ||
        (pattern.ends_with('*') && path.starts_with(pattern.substr(0, pattern.size() - 1)))) {
      return &route;
    }
  }
  return nullptr;
}

// Schedulers' probes carry no key, and the page asks for one.
bool IsPublic(std::string_view path) {
  return path == "/health" || path == "/live" ||
         std::ranges::count(PageFiles(), path, &PageFile::path) > 0;
}

void Dispatch(const Routes& routes, Request request, Responder exchange) {
  const Route* route = FindRoute(routes, request.path);
  if (route == nullptr) {
    return Refuse(*exchange,
                  NotFound("there is nothing at {}; OpenAI's API is under /v1", request.path));
  }
  if (request.method != route->method) {
    return RefuseWith(
        *exchange,
        InvalidArgument("{} takes {}, not {}", request.path, route->method, request.method),
        {.status = 405, .fields = {{"Allow", route->method}}});
  }
  // Otherwise any page that its user visits could keep a server on loopback busy.
  if (request.is_cross_site && request.method != "GET") {
    return Refuse(*exchange, PermissionDenied("another site's page may not send requests here"));
  }
  route->serve(std::move(request), exchange);
}

}  // namespace

Handlers MakeRoutes(const ApiContext& api, TaskQueue& background) {
  Routes routes;
  AddOpenAi(api, background, routes);
  AddOperations(api, routes);
  const auto admit = [api](const Request& request) {
    if (IsPublic(request.path)) return absl::OkStatus();
    return api.access.AdmitClient({.authorization = request.authorization});
  };
  return {.admit = admit,
          .serve = std::bind_front(Dispatch, std::move(routes)),
          .refuse = [](Exchange& exchange, const absl::Status& error, int status) {
            RefuseWith(exchange, error, {.status = status});
          }};
}

}  // namespace weft::http
