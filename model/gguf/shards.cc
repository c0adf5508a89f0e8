#include "model/gguf/shards.h"

#include <charconv>

#include "fmt/core.h"

namespace weft::gguf {

std::optional<ShardName> ShardName::Parse(std::string_view path) {
  constexpr size_t kSuffixBytes = std::string_view("-00002-of-00003.gguf").size();
  if (path.size() < kSuffixBytes) return std::nullopt;
  ShardName name{std::string(path.substr(0, path.size() - kSuffixBytes)), 0, 0};
  const char* const suffix = path.data() + name.stem.size();
  std::from_chars(suffix + 1, suffix + 6, name.index);
  std::from_chars(suffix + 10, suffix + 15, name.count);
  --name.index;
  if (name.index < 0 || name.index >= name.count || name.PathOf(name.index) != path) {
    return std::nullopt;
  }
  return name;
}

std::string ShardName::PathOf(int shard) const {
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, shard + 1, count);
}

}  // namespace weft::gguf
