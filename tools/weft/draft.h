// `--draft`: a small model in the coordinator's process.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/schedule/draft_source.h"
#include "worker/device/device.h"

namespace weft {

// Both paths are of GGUF files. It fails unless their tokens are much the same.
absl::StatusOr<std::unique_ptr<DraftSource>> LoadDraftSource(const std::string& path,
                                                             const std::string& served_path,
                                                             const DeviceOptions& device,
                                                             int64_t context);

}  // namespace weft
