// Tokens, and the pages that their cached state is kept in.
#pragma once

#include <cstdint>

namespace weft {

using Token = int32_t;

// Positions in one page of the KV cache. Page i of a sequence holds positions from i * kPageTokens.
inline constexpr int kPageTokens = 64;
inline constexpr int32_t kNoPage = -1;

}  // namespace weft
