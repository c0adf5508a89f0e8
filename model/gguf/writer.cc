#include "model/gguf/writer.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/units.h"
#include "model/gguf/encoding.h"
#include "model/gguf/header.h"

namespace weft::gguf {
namespace {

constexpr uint32_t kVersion = 3;

void AppendValue(const Value& value, std::string& out) {
  if (value.is_array) AppendNumber<ValueType>(ValueType::kArray, out);
  AppendNumber<ValueType>(value.type, out);
  if (value.is_array) AppendNumber<uint64_t>(value.count, out);
  out += value.encoded;
}

void AppendTensor(const TensorInfo& tensor, int64_t offset, std::string& out) {
  AppendString(tensor.name, out);
  AppendNumber<uint32_t>(tensor.shape.size(), out);
  for (const int64_t length : tensor.shape) AppendNumber<uint64_t>(length, out);
  AppendNumber<TensorType>(tensor.type, out);
  AppendNumber<uint64_t>(offset, out);
}

}  // namespace

absl::StatusOr<EncodedHeader> EncodeHeader(const Metadata& metadata,
                                           std::span<const TensorInfo> tensors) {
  WEFT_ASSIGN_OR_RETURN(const int64_t alignment, Alignment(metadata));
  std::string header(kMagic);
  AppendNumber<uint32_t>(kVersion, header);
  AppendNumber<uint64_t>(tensors.size(), header);
  AppendNumber<uint64_t>(metadata.values().size(), header);
  for (const auto& [key, value] : metadata.values()) {
    AppendString(key, header);
    AppendValue(value, header);
  }
  int64_t data_bytes = 0;
  for (const TensorInfo& tensor : tensors) {
    if (tensor.shape.empty() || tensor.bytes() <= 0 ||
        tensor.columns() % Describe(tensor.type).block_size != 0) {
      return InvalidArgument("the rows of tensor {} are not whole blocks of {}", tensor.name,
                             Name(tensor.type));
    }
    AppendTensor(tensor, data_bytes, header);
    data_bytes += RoundUp(tensor.bytes(), alignment);
  }
  const int64_t data_start = RoundUp(std::ssize(header), alignment);
  header.resize(data_start);
  return EncodedHeader{std::move(header), data_start + data_bytes};
}

int64_t TableEntryBytes(const TensorInfo& tensor) {
  std::string entry;
  AppendTensor(tensor, 0, entry);
  return std::ssize(entry);
}

absl::StatusOr<std::unique_ptr<Writer>> Writer::Create(std::span<const OutputFile> files) {
  std::unique_ptr<Writer> writer(new Writer());
  int64_t total_bytes = 0;
  for (const OutputFile& file : files) {
    WEFT_ASSIGN_OR_RETURN(const EncodedHeader header, EncodeHeader(file.metadata, file.tensors));
    WEFT_ASSIGN_OR_RETURN(const int64_t alignment, Alignment(file.metadata));
    WEFT_ASSIGN_OR_RETURN(auto contents, AtomicFile::Create(file.path));
    WEFT_RETURN_IF_ERROR(contents->CheckRoom(total_bytes += header.file_bytes));
    WEFT_RETURN_IF_ERROR(contents->Append(std::as_bytes(std::span(header.bytes))));
    for (const TensorInfo& tensor : file.tensors) {
      const int64_t bytes = tensor.bytes();
      writer->tensors_.push_back({contents.get(), bytes, RoundUp(bytes, alignment) - bytes});
    }
    writer->files_.push_back({file.path, std::move(contents)});
  }
  return writer;
}

absl::StatusOr<std::unique_ptr<Writer>> Writer::Create(const std::string& path,
                                                       const Metadata& metadata,
                                                       std::span<const TensorInfo> tensors) {
  const OutputFile files[] = {{path, metadata, tensors}};
  return Create(files);
}

absl::Status Writer::Append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    WEFT_CHECK(tensor_ < tensors_.size());
    const Tensor& tensor = tensors_[tensor_];
    const int64_t count = std::min(std::ssize(bytes), tensor.bytes - written_);
    WEFT_RETURN_IF_ERROR(tensor.file->Append(bytes.first(count)));
    bytes = bytes.subspan(count);
    written_ += count;
    if (written_ == tensor.bytes) {
      WEFT_RETURN_IF_ERROR(tensor.file->Append(std::vector<std::byte>(tensor.padding)));
      ++tensor_;
      written_ = 0;
    }
  }
  return absl::OkStatus();
}

absl::Status Writer::Commit() {
  WEFT_CHECK(tensor_ == tensors_.size());
  if (files_.size() > 1) {
    for (const File& file : files_) WEFT_RETURN_IF_ERROR(file.contents->Prepare());
    // Shards cannot all be named at once. An older first shard goes first and the new one comes
    // last, so that a kill in between leaves no mixture of two models that would load.
    unlink(files_.front().path.c_str());
  }
  for (auto file = files_.rbegin(); file != files_.rend(); ++file) {
    if (absl::Status status = file->contents->Commit(); !status.ok()) {
      for (auto named = files_.rbegin(); named != file; ++named) unlink(named->path.c_str());
      return status;
    }
  }
  return absl::OkStatus();
}

}  // namespace weft::gguf
