#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/atomic_file.h"
#include "model/gguf/metadata.h"
#include "model/gguf/model_file.h"

namespace weft::gguf {

struct EncodedHeader {
  std::string bytes;   // With their padding.
  int64_t file_bytes;  // Once the tensors follow.
};

// How a file of these tensors starts. Only the name, type and shape of each are read.
absl::StatusOr<EncodedHeader> EncodeHeader(const Metadata& metadata,
                                           std::span<const TensorInfo> tensors);

// What a tensor adds to a header.
int64_t TableEntryBytes(const TensorInfo& tensor);

// A model's only file, or one of its shards.
struct OutputFile {
  std::string path;
  Metadata metadata;
  std::span<const TensorInfo> tensors;
};

// Streams a model to the disk as GGUF version 3. Its files appear whole, on Commit, or not at all,
// and until then older files at their paths are untouched. Not thread-safe.
class Writer {
 public:
  // Writes the headers. The files must be in one folder, and all stay open.
  static absl::StatusOr<std::unique_ptr<Writer>> Create(std::span<const OutputFile> files);
  static absl::StatusOr<std::unique_ptr<Writer>> Create(const std::string& path,
                                                        const Metadata& metadata,
                                                        std::span<const TensorInfo> tensors);

  // The next bytes of the tensors, in the order given to Create. Pieces may have any size.
  absl::Status Append(std::span<const std::byte> bytes);

  // Every tensor's bytes must have been appended.
  absl::Status Commit();

 private:
  struct File {
    std::string path;
    std::unique_ptr<AtomicFile> contents;
  };
  struct Tensor {
    AtomicFile* file;
    int64_t bytes;
    int64_t padding;
  };

  Writer() = default;

  std::vector<File> files_;
  std::vector<Tensor> tensors_;
  size_t tensor_ = 0;    // The one being written.
  int64_t written_ = 0;  // Of its bytes.
};

}  // namespace weft::gguf
