// The convention for a model that is split over several files. Shard 2 of 3 is named
// STEM-00002-of-00003.gguf. The first holds the metadata, and each holds the three keys below.
#pragma once

#include <optional>
#include <string>
#include <string_view>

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

}  // namespace weft::gguf
