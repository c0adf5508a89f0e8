// Jobs, for people.
#pragma once

#include <string>

#include "weft/v1/jobs.pb.h"

namespace weft {

// "running: 40 of 100 requests have results, 2 of them errors".
std::string FormatJob(const v1::Job& job);

std::string FormatJobTable(const v1::JobList& list);

}  // namespace weft
