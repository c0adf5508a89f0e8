// The convention for a model that is split over several files. Shard 2 of 3 is named
// STEM-00002-of-00003.gguf. The first holds the metadata, and each holds the three keys below.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/gguf/writer.h"

namespace weft::gguf {

inline constexpr std::string_view kShardIndexKey = "split.no";  // From 0.
inline constexpr std::string_view kShardCountKey = "split.count";
inline constexpr std::string_view kTotalTensorsKey = "split.tensors.count";

struct ShardName {
  std::string stem;
  int index;  // From 0.
  int count;

  // Nothing, if `path` does not follow the convention.
  static std::optional<ShardName> Parse(std::string_view path);

  std::string PathOf(int shard) const;
};

// Cuts a model into files of at most `limit` bytes, with its tensors in order. STEM is `path` less
// any ".gguf", and a model that fits in one file is simply at `path`. Tensors and metadata are
// never cut, so one that is over the limit has a file to itself. `metadata` must have no shard
// keys.
absl::StatusOr<std::vector<OutputFile>> CutIntoShards(const std::string& path,
                                                      const Metadata& metadata,
                                                      std::span<const TensorInfo> tensors,
                                                      int64_t limit);

}  // namespace weft::gguf
