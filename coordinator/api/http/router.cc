#include "coordinator/api/http/router.h"

#include <curl/curl.h>

#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "coordinator/api/http/errors.h"

namespace weft::http {
namespace {

std::string PercentDecoded(std::string_view text) {
  int length = 0;
  const std::unique_ptr<char, void (*)(void*)> decoded(
      curl_easy_unescape(nullptr, std::string(text).c_str(), 0, &length), curl_free);
  return {decoded.get(), static_cast<size_t>(length)};
}

std::optional<std::string_view> Match(std::string_view pattern, std::string_view path) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return path == pattern ? std::optional("") : std::nullopt;
  if (path.size() < pattern.size() || !path.starts_with(pattern.substr(0, star)) ||
      !path.ends_with(pattern.substr(star + 1))) {
    return std::nullopt;
  }
  return path.substr(star, path.size() - pattern.size() + 1);
}

}  // namespace

void Router::Dispatch(Request request, Responder exchange) const {
  // Otherwise any page that its user visits could keep a server on loopback busy.
  if (request.is_cross_site && request.method != "GET") {
    return Refuse(*exchange, PermissionDenied("another site's page may not send requests here"));
  }
  std::set<std::string> methods;
  for (const Route& route : routes_) {
    const std::optional<std::string_view> starred = Match(route.pattern, request.path);
    if (!starred) continue;
    methods.emplace(route.method);
    if (route.method != request.method) continue;
    const std::string decoded = PercentDecoded(*starred);
    return route.serve(std::move(request), decoded, exchange);
  }
  if (methods.empty()) {
    return Refuse(
        *exchange,
        NotFound("there is nothing at {}; of OpenAI's API, Weft has /v1/chat/completions, "
                 "/v1/completions, /v1/models, /v1/files and /v1/batches",
                 request.path));
  }
  RefuseWith(*exchange,
             InvalidArgument("{} takes {}, not {}", request.path, absl::StrJoin(methods, " or "),
                             request.method),
             {.status = 405, .fields = {{"Allow", absl::StrJoin(methods, ", ")}}});
}

std::optional<std::string> QueryParameter(const Request& request, std::string_view name) {
  const std::vector<std::string> parameters = absl::StrSplit(request.query, '&');
  for (const std::string& parameter : parameters) {
    if (parameter.starts_with(std::string(name) + "=")) {
      return PercentDecoded(parameter.substr(name.size() + 1));
    }
  }
  return std::nullopt;
}

}  // namespace weft::http
