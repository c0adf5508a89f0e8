// Which of a repository's GGUF files a reference means.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/hub/listing.h"

namespace weft::hub {

// The files of one model, in the order of their shards, or none if the repository has no GGUF
// model. `quant`, in any case, is the whole tag in a file's name (Q4_K_M), or the name itself.
// Empty means the most usual tag. If that is not exactly one model, the error lists the choices.
absl::StatusOr<std::vector<RemoteFile>> SelectGguf(std::span<const RemoteFile> files,
                                                   std::string_view quant);

}  // namespace weft::hub
