#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "tools/weft/models/mix.h"

namespace weft {

// The path, inside `cache`, of the checkpoint in `folder` as a GGUF file of `mix`. It is converted
// only if the cache has no whole copy made from the files as they are now. The cache keeps one file
// for each folder and mix, and processes may share it.
absl::StatusOr<std::string> ConvertOnce(const std::string& cache, const std::string& folder,
                                        const Mix& mix, int threads);

}  // namespace weft
