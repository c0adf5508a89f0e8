#include "proto/sampling.h"

#include <cmath>

#include "base/random.h"
#include "base/status.h"

namespace weft {

v1::Sampling WithDefaults(v1::Sampling sampling) {
  if (!sampling.has_temperature()) sampling.set_temperature(0.7F);
  if (!sampling.has_top_p()) sampling.set_top_p(1);
  if (!sampling.has_repeat_penalty()) sampling.set_repeat_penalty(1);
  if (!sampling.has_seed()) sampling.set_seed(RandomBits());
  return sampling;
}

absl::Status CheckSampling(const v1::Sampling& sampling) {
  const struct {
    std::string_view name;
    float value;
    bool in_range;
    std::string_view range;
  } fields[] = {
      {"temperature", sampling.temperature(), sampling.temperature() >= 0, "from 0 up"},
      {"top_p", sampling.top_p(), sampling.top_p() > 0 && sampling.top_p() <= 1,
       "over 0 and at most 1"},
      {"min_p", sampling.min_p(), sampling.min_p() >= 0 && sampling.min_p() <= 1, "from 0 to 1"},
      {"repeat_penalty", sampling.repeat_penalty(), sampling.repeat_penalty() > 0, "over 0"},
      {"frequency_penalty", sampling.frequency_penalty(),
       std::abs(sampling.frequency_penalty()) <= 2, "from -2 to 2"},
      {"presence_penalty", sampling.presence_penalty(), std::abs(sampling.presence_penalty()) <= 2,
       "from -2 to 2"},
  };
  for (const auto& field : fields) {
    if (!field.in_range || !std::isfinite(field.value)) {
      return InvalidArgument("{} is {}, but must be a number {}", field.name, field.value,
                             field.range);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckLogitBias(const v1::Sampling& sampling, int vocabulary) {
  for (const auto& [token, bias] : sampling.logit_bias()) {
    if (token < 0 || token >= vocabulary) {
      return InvalidArgument("logit_bias has {}, but the model's ids are 0 to {}", token,
                             vocabulary - 1);
    }
    if (!(std::abs(bias) <= 100)) {
      return InvalidArgument("logit_bias is {} for {}, but must be from -100 to 100", bias, token);
    }
  }
  return absl::OkStatus();
}

bool HasPenalties(const v1::Sampling& sampling) {
  return sampling.repeat_penalty() != 1 || sampling.frequency_penalty() != 0 ||
         sampling.presence_penalty() != 0;
}

}  // namespace weft
