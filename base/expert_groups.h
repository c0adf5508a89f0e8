#pragma once

namespace weft {

// A router may first choose among groups of experts. The kernels rank this many.
inline constexpr int kMostExpertGroups = 64;

}  // namespace weft
