#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/weft/models/mix.h"

namespace weft {

inline constexpr int64_t kNoShardLimit = std::numeric_limits<int64_t>::max();

// Writes `input`, a GGUF file or a checkpoint folder, as GGUF with the types of `mix`, and returns
// the files' paths. That is `output` alone, or shards named after it if it would be over
// `shard_bytes`. The result does not depend on `threads`.
//
// It works a few megabytes at a time and shows progress. On failure, which includes a weight that
// is not finite or that its type cannot hold, whatever was at those paths is still there.
absl::StatusOr<std::vector<std::string>> ConvertModel(const std::string& input,
                                                      const std::string& output, const Mix& mix,
                                                      int threads,
                                                      int64_t shard_bytes = kNoShardLimit);

}  // namespace weft
