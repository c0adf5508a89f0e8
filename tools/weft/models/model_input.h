// What a conversion reads: a GGUF model or a checkpoint folder, both seen as GGUF.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/gguf/metadata.h"
#include "model/gguf/model_file.h"

namespace weft {

// Consecutive elements of a tensor. Rows are whole blocks, so a tensor can be cut at any multiple
// of the largest block size.
struct TensorPiece {
  static constexpr int64_t kMostElements = 32 * 1024;  // So that it stays in a thread's cache.

  std::vector<std::byte> stored;
  std::vector<float> values;
};

struct ModelInput {
  static absl::StatusOr<ModelInput> Open(const std::string& path);

  // Reads the piece that starts at the element `first`, and refuses a value that is not finite.
  // Threads may call it at once.
  absl::Status ReadPiece(const gguf::TensorInfo& tensor, int64_t first, TensorPiece& piece) const;

  std::vector<std::string> files;
  gguf::Metadata metadata;
  std::span<const gguf::TensorInfo> tensors;
  std::function<absl::Status(const gguf::TensorInfo&, int64_t offset, std::span<std::byte>)> read;
};

bool AllFinite(std::span<const float> values);

}  // namespace weft
