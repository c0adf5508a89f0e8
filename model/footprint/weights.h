// What the files behind model/footprint.h share.
#pragma once

#include <cstdint>

#include "model/spec.h"

namespace weft {

inline constexpr int64_t kFloatBytes = 4;

// Of one expert.
int64_t ExpertBiasBytes(const LayerSpec& layer);

}  // namespace weft
