#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/api/http/exchange.h"

namespace weft::http {

using Responder = const std::shared_ptr<Exchange>&;

class Router {
 public:
  // `starred` is the part of the path that the pattern's star stands for, decoded.
  using Serve = std::function<void(Request request, const std::string& starred, Responder)>;

  // A pattern has at most one star, which takes slashes too. The first that matches counts.
  void Add(std::string_view method, std::string_view pattern, Serve serve) {
    routes_.push_back({method, pattern, std::move(serve)});
  }

  void Dispatch(Request request, Responder exchange) const;

 private:
  struct Route {
    std::string_view method;
    std::string_view pattern;
    Serve serve;
  };

  std::vector<Route> routes_;
};

// Decoded.
std::optional<std::string> QueryParameter(const Request& request, std::string_view name);

}  // namespace weft::http
