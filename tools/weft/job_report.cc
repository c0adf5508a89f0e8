#include "tools/weft/job_report.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/time/time.h"
#include "fmt/core.h"
#include "tools/weft/report.h"

namespace weft {
namespace {

std::string StateOf(const v1::Job& job) {
  if (!job.obstacle().empty()) return "waiting";
  const std::string name = v1::Job::State_Name(job.state());
  return absl::AsciiStrToLower(name.substr(name.find('_') + 1));
}

}  // namespace

std::string FormatJob(const v1::Job& job) {
  if (!job.problems().empty()) {
    return fmt::format("failed: line {}: {}", job.problems(0).line(), job.problems(0).message());
  }
  std::string text = fmt::format("{}: {} of {} requests have results", StateOf(job),
                                 job.succeeded() + job.failed(), job.requests());
  if (job.failed() > 0) text += fmt::format(", {} of them errors", job.failed());
  text +=
      fmt::format("; {} tokens read and {} written", job.prompt_tokens(), job.completion_tokens());
  return job.obstacle().empty() ? text : text + "; " + job.obstacle();
}

std::string FormatJobTable(const v1::JobList& list) {
  std::vector<std::vector<std::string>> rows = {
      {"id", "state", "requests", "succeeded", "failed", "created", "input"}};
  for (const v1::Job& job : list.jobs()) {
    const absl::Time created = absl::FromUnixSeconds(static_cast<int64_t>(job.created()));
    rows.push_back({job.id(), StateOf(job), std::to_string(job.requests()),
                    std::to_string(job.succeeded()), std::to_string(job.failed()),
                    absl::FormatTime("%Y-%m-%d %H:%M", created, absl::LocalTimeZone()),
                    absl::Utf8SafeCEscape(job.settings().name())});
  }
  return FormatTable(rows);
}

}  // namespace weft
