#include <map>

#include "base/status.h"
#include "coordinator/api/http/multipart.h"
#include "coordinator/jobs/input.h"
#include "coordinator/text/utf8.h"
#include "tests/fuzz/targets.h"

namespace weft::fuzz {
namespace {

jobs::Source InPieces(std::string_view bytes, size_t size) {
  return [bytes, size]() mutable {
    const std::string piece(bytes.substr(0, size));
    bytes.remove_prefix(piece.size());
    return piece;
  };
}

std::string CheckedJob(const jobs::Source& source) {
  v1::JobSettings given;
  given.set_system("Be brief");
  given.set_defaults(R"({"max_completion_tokens": 3, "seed": 1})");
  const auto visit = [](const jobs::Lines&, jobs::Entry entry, const v1::JobSettings& settings) {
    const absl::StatusOr<openai::Completion> completion = ToCompletion(std::move(entry), settings);
    WEFT_CHECK(!completion.ok() || completion->requests.at(0).sampling().has_seed());
  };
  const v1::Job job = jobs::CheckInput(source, given, visit).value();
  WEFT_CHECK(job.problems().empty() == (job.requests() > 0));
  WEFT_CHECK(CheckUtf8(Message(jobs::ProblemsOf(job))).ok());
  return job.SerializeAsString();
}

// Empty unless it is a whole form.
std::map<int, std::string> PartsOf(const jobs::Source& source) {
  http::FormReader form = http::FormReader::Create("multipart/form-data; boundary=x").value();
  std::map<int, std::string> parts;
  const auto take = [&](const http::FormReader::Part& part, std::string_view bytes) {
    parts.try_emplace(part.index, part.name + part.filename).first->second += bytes;
    return absl::OkStatus();
  };
  for (std::string piece; !(piece = *source()).empty();) {
    if (!form.Read(piece, take).ok()) return {};
  }
  if (!form.Finish().ok()) parts.clear();
  return parts;
}

}  // namespace

// A size, and then a job's file or the form that it comes in. Neither may depend on its pieces.
void JobInput(std::string_view input) {
  if (input.empty()) return;
  const jobs::Source whole = InPieces(input.substr(1), input.size());
  const jobs::Source pieces = InPieces(input.substr(1), 1 + (input[0] & 15));
  WEFT_CHECK(CheckedJob(whole) == CheckedJob(pieces));
  WEFT_CHECK(PartsOf(whole) == PartsOf(pieces));
}

}  // namespace weft::fuzz
