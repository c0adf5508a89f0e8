// What MODEL means on the command line: a GGUF file, any shard of a split one, a checkpoint folder,
// or hf:OWNER/REPO[:QUANT].
//
// These functions read HF_ENDPOINT and HF_TOKEN, and keep what they download and convert in
// $WEFT_CACHE_DIR, else $XDG_CACHE_HOME/weft, else ~/.cache/weft. Processes may share the cache.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "model/spec.h"

namespace weft {

absl::StatusOr<std::string> CacheFolder();

// The path of a GGUF file, downloaded and converted as needed. A checkpoint is converted once, to
// QUANT or else Q8_0, and again when its files change.
absl::StatusOr<std::string> ResolveAnyModel(const std::string& reference, int threads);

// The same, but a model on the hub that Weft cannot run is refused before it is downloaded.
absl::StatusOr<std::string> ResolveModel(const std::string& reference, int threads);

// The path of a GGUF file or a checkpoint folder, downloaded as needed but not converted.
absl::StatusOr<std::string> FetchModel(const std::string& reference);

// The spec of the file that ResolveModel would give, from headers alone: no weights are downloaded
// or converted.
absl::StatusOr<ModelSpec> ReadSpecOnly(const std::string& reference, const RopeOverride& rope = {});

}  // namespace weft
