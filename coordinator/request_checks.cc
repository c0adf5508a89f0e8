#include "coordinator/request_checks.h"

#include <cmath>
#include <initializer_list>

#include "base/status.h"
#include "coordinator/chat/reply_grammar.h"
#include "proto/sampling.h"

namespace weft {
namespace {

constexpr int kMostStops = 64;
constexpr size_t kLongestStop = 1024;
constexpr std::string_view kConstraints = "a JSON schema, or a required or strict tool";

absl::Status CheckAtMost(std::string_view field, uint32_t value, uint32_t most) {
  if (value <= most) return absl::OkStatus();
  return WithDetail(InvalidArgument("{} is {}, but must be from 0 to {}", field, value, most),
                    Detail::kField, field);
}

absl::Status CheckStops(const v1::GenerateRequest& request) {
  if (request.stop_size() > kMostStops) {
    return InvalidArgument("stop has {} strings, but may have {}", request.stop_size(), kMostStops);
  }
  for (const std::string& stop : request.stop()) {
    if (stop.empty() || stop.size() > kLongestStop) {
      return InvalidArgument("a stop string has {} bytes, but must have 1 to {}", stop.size(),
                             kLongestStop);
    }
  }
  return absl::OkStatus();
}

struct Setting {
  std::string_view name;
  bool is_used;
};

absl::Status CheckExcludes(std::string_view what, std::initializer_list<Setting> others) {
  for (const Setting& other : others) {
    if (other.is_used) return InvalidArgument("{} cannot be combined with {}", other.name, what);
  }
  return absl::OkStatus();
}

absl::Status CheckBeams(const v1::GenerateRequest& request, const v1::Sampling& sampling) {
  if (request.beam_width() == 0) {
    const bool has_penalty = request.has_length_penalty() && request.length_penalty() != 1;
    return has_penalty ? InvalidArgument("length_penalty needs beam_width") : absl::OkStatus();
  }
  if (!(std::abs(request.length_penalty()) <= 10)) {
    return InvalidArgument("length_penalty is {}, but must be a number from -10 to 10",
                           request.length_penalty());
  }
  if (request.n() > request.beam_width()) {
    return InvalidArgument("n is {}, but beam_width is only {}", request.n(), request.beam_width());
  }
  const float temperature = request.sampling().temperature();
  return CheckExcludes("beam_width",
                       {{"a temperature other than 0 or 1", temperature != 0 && temperature != 1},
                        {"top_k", sampling.top_k() != 0},
                        {"top_p", sampling.top_p() != 1},
                        {"min_p", sampling.min_p() != 0},
                        {"repeat_penalty", sampling.repeat_penalty() != 1},
                        {"frequency_penalty", sampling.frequency_penalty() != 0},
                        {"presence_penalty", sampling.presence_penalty() != 0},
                        {"logit_bias", !sampling.logit_bias().empty()},
                        {"logits", request.logits()},
                        {"forced_token_ids", !request.forced_token_ids().empty()},
                        {kConstraints, IsConstrained(request)}});
}

}  // namespace

absl::Status CheckSettings(const v1::GenerateRequest& request) {
  const v1::Sampling sampling = WithDefaults(request.sampling());
  WEFT_RETURN_IF_ERROR(CheckSampling(sampling));
  WEFT_RETURN_IF_ERROR(CheckAtMost("logprobs", request.logprobs(), 20));
  WEFT_RETURN_IF_ERROR(CheckAtMost("n", request.n(), 128));
  WEFT_RETURN_IF_ERROR(CheckAtMost("beam_width", request.beam_width(), 64));
  WEFT_RETURN_IF_ERROR(CheckStops(request));
  WEFT_RETURN_IF_ERROR(CheckBeams(request, sampling));
  if (request.has_chat()) WEFT_RETURN_IF_ERROR(CheckExcludes("a chat", {{"echo", request.echo()}}));
  if (!IsConstrained(request)) return absl::OkStatus();
  return CheckExcludes(kConstraints, {{"ignore_eos", request.ignore_eos()},
                                      {"forced_token_ids", !request.forced_token_ids().empty()}});
}

}  // namespace weft
