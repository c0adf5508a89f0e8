#include "coordinator/chat/call_reader.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "coordinator/text/json.h"
#include "fmt/core.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

std::optional<std::string> Unquoted(std::string_view json) {
  const absl::StatusOr<ClientJson> value = ParseClientJson(json);
  if (!value.ok() || !value->is_string()) return std::nullopt;
  return value->get<std::string>();
}

// Templates print earlier calls' values as Python does, and models copy that.
std::string BareValueAsJson(std::string_view text, const std::set<std::string>& types) {
  if (types.contains("null") && (text == "None" || text == "null")) return "null";
  if (!types.contains("string")) {
    if (text == "True") return "true";
    if (text == "False") return "false";
    if (text == "None") return "null";
    if (ParseClientJson(text).ok()) return std::string(text);
  }
  return ToText(text);
}

}  // namespace

CallProgress JsonCallReader::Push(char byte, CallSoFar& call) {
  if (in_string_) {
    in_string_ = byte != '"' || escaped_;
    escaped_ = byte == '\\' && !escaped_;
  } else if (depth_ == 0) {
    ++depth_;
    return CallProgress::kMore;
  } else if (depth_ == 1 && (byte == ',' || byte == '}')) {
    if (!EndMember(call) || (byte == '}' && !call.name)) return CallProgress::kMalformed;
    if (byte == ',') return CallProgress::kMore;
    if (!has_arguments_) call.arguments += "{}";
    return CallProgress::kDone;
  } else if (depth_ == 1 && byte == ':' && !key_) {
    key_ = std::exchange(text_, "");
    const bool fits = call.name || in_arguments() || key_ == R"("name")" || key_ == R"("type")";
    return fits && !(in_arguments() && has_arguments_) ? CallProgress::kMore
                                                       : CallProgress::kMalformed;
  } else if (depth_ == 1 && absl::ascii_isspace(byte)) {
    return CallProgress::kMore;
  } else if (depth_ == 1 && (byte == ']' || (!key_ && byte != '"'))) {
    return CallProgress::kMalformed;
  } else {
    in_string_ = byte == '"';
    if (byte == '{' || byte == '[') ++depth_;
    if (in_arguments() && depth_ > 1) has_arguments_ = true;
    if (byte == '}' || byte == ']') --depth_;
  }
  (in_arguments() && has_arguments_ ? call.arguments : text_) += byte;
  return CallProgress::kMore;
}

bool JsonCallReader::EndMember(CallSoFar& call) {
  const std::optional<std::string> text = Unquoted(std::exchange(text_, ""));
  const bool is_name = key_ == R"("name")" && !call.name;
  if (is_name) call.name = text;
  // Some models quote the arguments, as OpenAI's API does.
  if (in_arguments() && text && !std::exchange(has_arguments_, true)) call.arguments += *text;
  key_.reset();
  return !is_name || text;
}

CallProgress TaggedCallReader::Push(char byte, CallSoFar& call) {
  if (!parameter_ && text_.empty()) {
    if (absl::ascii_isspace(byte)) return CallProgress::kMore;
    if (byte != '<') return CallProgress::kMalformed;
  }
  text_ += byte;
  if (!parameter_) return byte == '>' ? ReadTag(call) : CallProgress::kMore;
  if (constexpr std::string_view kEnd = "</parameter>"; text_.ends_with(kEnd)) {
    text_.resize(text_.size() - kEnd.size());
    Finish(call);
  }
  return CallProgress::kMore;
}

CallProgress TaggedCallReader::ReadTag(CallSoFar& call) {
  const std::string tag = std::exchange(text_, "");
  const auto named = [&](std::string_view start) -> std::optional<std::string> {
    if (!tag.starts_with(start)) return std::nullopt;
    return tag.substr(start.size(), tag.size() - start.size() - 1);
  };
  if (!call.name) {
    call.name = named("<function=");
    return call.name ? CallProgress::kMore : CallProgress::kMalformed;
  }
  parameter_ = named("<parameter=");
  if (parameter_) return CallProgress::kMore;
  call.arguments += has_arguments_ ? "}" : "{}";
  return CallProgress::kDone;
}

void TaggedCallReader::Finish(CallSoFar& call) {
  if (!parameter_) return;
  std::string_view value = text_;
  if (value.starts_with('\n')) value.remove_prefix(1);
  if (value.ends_with('\n')) value.remove_suffix(1);
  const auto tool = syntax_->tools.find(*call.name);
  const bool is_known = tool != syntax_->tools.end() && tool->second.contains(*parameter_);
  const auto types = is_known ? tool->second.at(*parameter_) : std::set<std::string>();
  call.arguments += fmt::format("{}{}: {}", std::exchange(has_arguments_, true) ? ", " : "{",
                                ToText(*parameter_), BareValueAsJson(value, types));
  parameter_.reset();
  text_.clear();
}

}  // namespace weft
