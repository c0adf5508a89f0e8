// A job's file of requests. docs/jobs.md has its formats.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/api/openai/request.h"
#include "coordinator/jobs/lines.h"
#include "nlohmann/json.hpp"
#include "weft/v1/jobs.pb.h"

namespace weft::jobs {

// One line, whatever its format.
struct Entry {
  ClientJson custom_id;  // A string or a whole number.
  openai::Endpoint endpoint;
  ClientJson body;
};

absl::Status CheckSettings(const v1::JobSettings& settings);

// A failure is the file's. The settings' format must not be left to choose.
absl::StatusOr<Entry> ReadEntry(const Lines& line, const v1::JobSettings& settings);

// With the job's defaults, and with a seed. A failure is only this request's.
absl::StatusOr<openai::Completion> ToCompletion(Entry entry, const v1::JobSettings& settings);

// Reads all of a file, and returns a job that has only its settings, number of requests, digest and
// problems. It holds 16 bytes for each request. `visit` gets those that are sound.
using Visitor = std::function<void(const Lines&, Entry, const v1::JobSettings&)>;
absl::StatusOr<v1::Job> CheckInput(Source source, const v1::JobSettings& settings,
                                   const Visitor& visit = nullptr);

// The first few, each on a line. OK if it has none.
absl::Status ProblemsOf(const v1::Job& job);

}  // namespace weft::jobs
