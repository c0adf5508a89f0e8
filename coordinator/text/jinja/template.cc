#include "coordinator/text/jinja/template.h"

#include "base/status.h"
#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/parser.h"
#include "coordinator/text/jinja/renderer.h"
#include "coordinator/text/utf8.h"

namespace weft::jinja {
namespace {

// The syntax tree takes up to a few hundred times as much. Real templates have at most 20 KB or so.
constexpr size_t kMaxSourceBytes = 1 << 20;

// A message may quote a request, and has to fit in an RPC's trailers.
constexpr size_t kMaxMessageBytes = 1000;

absl::Status ToStatus(const Error& error) {
  std::string message = ValidUtf8(std::string_view{error.message}.substr(0, kMaxMessageBytes));
  if (error.line > 0) message = fmt::format("line {}: {}", error.line, message);
  return error.unsupported ? Unimplemented("{}", message) : InvalidArgument("{}", message);
}

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view source, const Limits& limits) {
  if (source.size() > kMaxSourceBytes) {
    return InvalidArgument("the source has {} bytes, more than the limit of {}", source.size(),
                           kMaxSourceBytes);
  }
  WEFT_RETURN_IF_ERROR(CheckUtf8(source));
  try {
    return Template(jinja::Parse(source, limits.syntax_depth), limits);
  } catch (const Error& error) {
    return ToStatus(error);
  }
}

absl::StatusOr<MarkedText> Template::Render(absl::FunctionRef<Dict(Budget&)> make_variables) const {
  Budget budget(limits_);
  try {
    return jinja::Render(statements_, make_variables(budget), budget);
  } catch (const Error& error) {
    return ToStatus(error);
  }
}

}  // namespace weft::jinja
