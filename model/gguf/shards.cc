#include "model/gguf/shards.h"

#include <charconv>

#include "base/status.h"
#include "base/units.h"
#include "model/gguf/encoding.h"
#include "model/gguf/header.h"

namespace weft::gguf {
namespace {

// llama.cpp takes the keys only in these types.
void SetShardKeys(size_t index, size_t count, size_t total_tensors, Metadata& metadata) {
  Value values[] = {{ValueType::kUint16}, {ValueType::kUint16}, {ValueType::kInt32}};
  AppendNumber<uint16_t>(index, values[0].encoded);
  AppendNumber<uint16_t>(count, values[1].encoded);
  AppendNumber<int32_t>(static_cast<int32_t>(total_tensors), values[2].encoded);
  metadata.Set(kShardIndexKey, values[0]);
  metadata.Set(kShardCountKey, values[1]);
  metadata.Set(kTotalTensorsKey, values[2]);
}

}  // namespace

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

absl::StatusOr<std::vector<OutputFile>> CutIntoShards(const std::string& path,
                                                      const Metadata& metadata,
                                                      std::span<const TensorInfo> tensors,
                                                      int64_t limit) {
  std::vector<OutputFile> files = {{path, metadata, tensors}};
  WEFT_ASSIGN_OR_RETURN(const EncodedHeader whole, EncodeHeader(metadata, tensors));
  if (whole.file_bytes <= limit || tensors.empty()) return files;

  WEFT_ASSIGN_OR_RETURN(const int64_t alignment, Alignment(metadata));
  Metadata later;  // Each file is read with its own alignment.
  if (metadata.Has(kAlignmentKey)) later.SetUint32(kAlignmentKey, alignment);
  for (std::span<const TensorInfo> left = tensors;; files.push_back({.metadata = later})) {
    OutputFile& file = files.back();
    SetShardKeys(0, 0, 0, file.metadata);  // For their size.
    WEFT_ASSIGN_OR_RETURN(const EncodedHeader empty, EncodeHeader(file.metadata, {}));
    int64_t header_bytes = empty.file_bytes;
    int64_t data_bytes = 0;
    size_t count = 0;
    for (; count < left.size(); ++count) {
      header_bytes += TableEntryBytes(left[count]);
      data_bytes += RoundUp(left[count].bytes(), alignment);
      const bool may_end = count > 0 || files.size() == 1;
      if (may_end && RoundUp(header_bytes, alignment) + data_bytes > limit) break;
    }
    file.tensors = left.first(count);
    left = left.subspan(count);
    if (left.empty()) break;
  }
  if (files.size() > UINT16_MAX) {
    return InvalidArgument("a limit of {} makes {} shards, and GGUF allows {}", FormatBytes(limit),
                           files.size(), UINT16_MAX);
  }

  const std::string stem = path.ends_with(".gguf") ? path.substr(0, path.size() - 5) : path;
  const ShardName name = {stem, 0, static_cast<int>(files.size())};
  for (int index = 0; index < name.count; ++index) {
    files[index].path = name.PathOf(index);
    SetShardKeys(index, files.size(), tensors.size(), files[index].metadata);
  }
  return files;
}

}  // namespace weft::gguf
