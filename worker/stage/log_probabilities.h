#pragma once

#include <span>

#include "weft/v1/inference.pb.h"

namespace weft {

bool AllFinite(std::span<const float> logits);

// Sets the log-probability of `token`, whose id is set, and lists the `top` likeliest tokens.
void WriteLogProbabilities(std::span<const float> logits, int top, v1::TokenInfo& token);

}  // namespace weft
