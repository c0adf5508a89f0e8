#pragma once

#include <cstdint>
#include <span>

#include "kernels/experts.h"

namespace weft::reference {

// For one token.
void Route(std::span<const float> logits, const RoutingRule& rule, std::span<int32_t> chosen,
           float* weights);

}  // namespace weft::reference
