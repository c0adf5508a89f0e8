#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "coordinator/api/openai/request.h"
#include "weft/v1/inference.pb.h"
#include "weft/v1/jobs.pb.h"

namespace weft::jobs {

// What is stored for a request that has ended.
struct Outcome {
  v1::Result result;
  v1::Usage usage;
};

// Its first bytes, which no other job's rows have.
std::string StartOfRow(const v1::Job& job, int64_t position);

// Both write a line of OpenAI's batch output format.
Outcome Success(const v1::Job& job, int64_t position, const ClientJson& custom_id,
                const openai::Completion& completion,
                std::span<const v1::GenerateResponse> replies);
Outcome Failure(const v1::Job& job, int64_t position, const ClientJson& custom_id,
                const absl::Status& error);

}  // namespace weft::jobs
