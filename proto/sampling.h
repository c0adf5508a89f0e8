// The defaults and ranges of the sampling settings, which coordinator and workers agree on.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// Fills in every unset field, the seed with a random one.
v1::Sampling WithDefaults(v1::Sampling sampling);

// For settings that have their defaults.
absl::Status CheckSampling(const v1::Sampling& sampling);

absl::Status CheckLogitBias(const v1::Sampling& sampling, int vocabulary);

bool HasPenalties(const v1::Sampling& sampling);

}  // namespace weft
