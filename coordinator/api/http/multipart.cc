#include "coordinator/api/http/multipart.h"

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace weft::http {
namespace {

constexpr size_t kMostPartHeaderBytes = 8192;
constexpr int kMostParts = 16;

// From a field's value such as: form-data; name="file"
std::string ParameterOf(const std::string& field, const char* wanted) {
  std::istringstream rest(field);
  std::string name;
  std::string value;
  std::getline(rest, value, ';');
  while (std::getline(rest >> std::ws, name, '=')) {
    if (rest.peek() == '"') {
      (rest >> std::quoted(value)).ignore(kMostPartHeaderBytes, ';');
    } else {
      std::getline(rest, value, ';');
    }
    if (absl::EqualsIgnoreCase(name, wanted)) return value;
  }
  return "";
}

}  // namespace

absl::StatusOr<FormReader> FormReader::Create(const std::string& content_type) {
  const std::string boundary = ParameterOf(content_type, "boundary");
  if (absl::StartsWithIgnoreCase(content_type, "multipart/form-data") && !boundary.empty() &&
      boundary.size() <= 70) {
    return FormReader("\r\n--" + boundary);
  }
  return InvalidArgument("the body must be multipart/form-data with a boundary, not \"{:.200}\"",
                         content_type);
}

absl::Status FormReader::Read(std::string_view bytes, const Take& take) {
  if (place_ != Place::kEnd) unread_ += bytes;
  for (bool has_more = true; has_more && place_ != Place::kEnd;) {
    WEFT_ASSIGN_OR_RETURN(has_more, place_ == Place::kHeader ? ReadHeader() : ReadContents(take));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> FormReader::ReadContents(const Take& take) {
  const size_t end = unread_.find(delimiter_);
  const bool is_whole = end != std::string::npos;
  // The last bytes may be the start of a delimiter.
  const size_t length =
      is_whole ? end : unread_.size() - std::min(unread_.size(), delimiter_.size());
  if (part_.index >= 0)
    WEFT_RETURN_IF_ERROR(take(part_, std::string_view(unread_).substr(0, length)));
  unread_.erase(0, length + (is_whole ? delimiter_.size() : 0));
  if (is_whole) place_ = Place::kHeader;
  return is_whole;
}

absl::StatusOr<bool> FormReader::ReadHeader() {
  if (unread_.starts_with("--")) {
    place_ = Place::kEnd;
    return true;
  }
  const size_t end = unread_.find("\r\n\r\n");
  if (std::min(end, unread_.size()) > kMostPartHeaderBytes) {
    return InvalidArgument("a part's header is over {} bytes", kMostPartHeaderBytes);
  }
  if (end == std::string::npos) return false;
  part_ = {part_.index + 1};
  if (part_.index == kMostParts) return InvalidArgument("the form has over {} parts", kMostParts);
  const std::vector<std::string> fields = absl::StrSplit(unread_.substr(0, end), "\r\n");
  for (const std::string& field : fields) {
    if (!absl::StartsWithIgnoreCase(field, "Content-Disposition:")) continue;
    part_.name = ParameterOf(field, "name");
    part_.filename = ParameterOf(field, "filename");
  }
  unread_.erase(0, end + 4);
  place_ = Place::kContents;
  return true;
}

absl::Status FormReader::Finish() const {
  return place_ == Place::kEnd ? absl::OkStatus()
                               : InvalidArgument("the form has no last boundary");
}

}  // namespace weft::http
