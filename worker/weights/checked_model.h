#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/gguf/model_file.h"
#include "model/spec.h"
#include "proto/tls.h"
#include "weft/internal/control.pb.h"
#include "worker/weights/tensor_source.h"

namespace weft {

// How a worker comes by the model.
struct ModelAccess {
  std::string path;  // Its own copy. If empty, the coordinator's path, or else its cache.
  std::string cache_folder;
  std::optional<int64_t> cache_bytes;
};

// The coordinator's model, from a copy on this host or else from the coordinator. A copy stays open
// from one epoch to the next, so it may be moved or deleted meanwhile. Not thread-safe.
class CheckedModel {
 public:
  static absl::StatusOr<CheckedModel> Open(const internal::Welcome& welcome,
                                           const ModelAccess& access, const Remote& coordinator,
                                           const std::stop_token& stop);

  TensorSource& tensors() { return *tensors_; }
  const ModelSpec& spec() const { return spec_; }

  // Fails if another model has been written over this one. Cheap unless the file was written to.
  absl::Status Recheck();

 private:
  CheckedModel() = default;

  static absl::StatusOr<CheckedModel> OpenCopy(const internal::Welcome& welcome,
                                               const std::string& path);
  static absl::StatusOr<CheckedModel> OpenRemote(const internal::Welcome& welcome,
                                                 const ModelAccess& access,
                                                 const Remote& coordinator,
                                                 const std::stop_token& stop);

  std::unique_ptr<gguf::ModelFile> file_;  // Null without a copy.
  std::unique_ptr<TensorSource> tensors_;
  ModelSpec spec_;
  std::string fingerprint_;
  std::optional<std::vector<int64_t>> checked_at_;  // The shards' modification times.
};

}  // namespace weft
