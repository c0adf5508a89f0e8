#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mapped_file.h"
#include "model/gguf/model_file.h"

namespace weft::checkpoint {

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kWeightsIndexFile = "model.safetensors.index.json";

// The weights of a checkpoint: kWeightsFile, or else the shards that kWeightsIndexFile names.
// Opening checks that each tensor is F32, F16 or BF16 and lies whole inside its file. Thread-safe.
class Safetensors {
 public:
  static absl::StatusOr<Safetensors> Open(const std::string& folder);

  // By name. Shapes are in GGUF's order, the reverse of the file's.
  const std::map<std::string, gguf::TensorInfo>& tensors() const { return tensors_; }

  absl::Status Read(const gguf::TensorInfo& tensor, int64_t offset,
                    std::span<std::byte> into) const;

 private:
  absl::Status AddShard(const std::string& path);

  std::vector<std::unique_ptr<MappedFile>> shards_;
  std::map<std::string, gguf::TensorInfo> tensors_;
};

// The names of the files that the index in `folder` refers to. All are in that folder itself.
absl::StatusOr<std::vector<std::string>> IndexedShards(const std::string& folder);

}  // namespace weft::checkpoint
