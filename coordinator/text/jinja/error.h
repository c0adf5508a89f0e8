// Almost every operation of a dynamic language can fail, so inside this folder failure is an
// exception. Template's two entry points turn it into an absl::Status.
#pragma once

#include <string>
#include <utility>

#include "fmt/core.h"

namespace weft::jinja {

struct Error {
  std::string message;
  bool unsupported = false;  // Jinja may well have it, but this interpreter does not.
  int line = 0;              // Filled in on the way out by the first frame that knows one.
};

template <typename... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error{fmt::format(format, std::forward<Args>(args)...)};
}

// Refuse("the filter '{}'", name) says that this is not supported.
template <typename... Args>
[[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Error{fmt::format(format, std::forward<Args>(args)...) + " is not supported", true};
}

// Runs `body`, and gives any error from it that has no line the value that `line` has by then.
template <typename Body>
auto AtLine(const int& line, const Body& body) {
  try {
    return body();
  } catch (Error& error) {
    if (error.line == 0) error.line = line;
    throw;
  }
}

}  // namespace weft::jinja
