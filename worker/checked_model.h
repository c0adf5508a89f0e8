#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/gguf/model_file.h"
#include "model/spec.h"
#include "weft/internal/control.pb.h"

namespace weft {

// A worker's copy of the coordinator's model. It stays open from one epoch to the next, so it may
// be moved or deleted meanwhile. Not thread-safe.
class CheckedModel {
 public:
  // `path` is the worker's own, or empty for the coordinator's.
  static absl::StatusOr<CheckedModel> Open(const internal::Welcome& welcome,
                                           const std::string& path);

  const gguf::ModelFile& file() const { return *file_; }
  const ModelSpec& spec() const { return spec_; }

  // Fails if another model has been written over this one. Cheap unless the file was written to.
  absl::Status Recheck();

 private:
  CheckedModel() = default;

  std::unique_ptr<gguf::ModelFile> file_;
  ModelSpec spec_;
  std::string fingerprint_;
  std::optional<std::vector<int64_t>> checked_at_;  // The shards' modification times.
};

}  // namespace weft
