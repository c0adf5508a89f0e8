#include "model/gguf/header.h"

#include <algorithm>
#include <bit>
#include <string>
#include <utility>

#include "base/status.h"
#include "base/units.h"
#include "model/gguf/encoding.h"

namespace weft::gguf {
namespace {

constexpr uint32_t kMaxDimensions = 4;
constexpr uint64_t kMaxNameBytes = 65535;
// Far past any real tensor, and small enough that sums of sizes and offsets cannot overflow.
constexpr uint64_t kMaxElements = uint64_t{1} << 56;

// Reads forward through the start of a file, never past its end.
class Cursor {
 public:
  Cursor(std::string_view start, size_t file_bytes) : start_(start), file_bytes_(file_bytes) {}

  size_t position() const { return position_; }
  std::string_view Since(size_t from) const { return start_.substr(from, position_ - from); }

  // The next `count` elements of `bytes` each.
  absl::StatusOr<std::string_view> Take(uint64_t count, size_t bytes = 1) {
    if (count > (file_bytes_ - position_) / bytes) {
      return DataLoss(
          "the file is cut short or damaged: it has {} bytes, too few for {} x {} at {}",
          file_bytes_, count, bytes, position_);
    }
    if (count * bytes > start_.size() - position_) {
      return absl::OutOfRangeError(
          fmt::format("the header is longer than {} bytes", start_.size()));
    }
    position_ += count * bytes;
    return Since(position_ - count * bytes);
  }

  template <typename T>
  absl::StatusOr<T> Number() {
    WEFT_ASSIGN_OR_RETURN(const std::string_view bytes, Take(sizeof(T)));
    return LoadNumber<T>(bytes.data());
  }

  absl::StatusOr<std::string_view> String() {
    WEFT_ASSIGN_OR_RETURN(const uint64_t length, Number<uint64_t>());
    return Take(length);
  }

 private:
  std::string_view start_;
  size_t file_bytes_;
  size_t position_ = 0;
};

absl::Status ReadMagicAndVersion(Cursor& cursor) {
  const absl::StatusOr<std::string_view> taken = cursor.Take(kMagic.size());
  if (absl::IsOutOfRange(taken.status())) return taken.status();
  const std::string_view magic = taken.value_or("");
  if (magic == "lmgg" || magic == "fmgg" || magic == "tjgg") {
    return Unimplemented("a GGML file, which came before GGUF, is not supported");
  }
  if (magic == "vers") return InvalidArgument("not a GGUF file; it may be a Git LFS pointer");
  if (magic != kMagic) return InvalidArgument("not a GGUF file; for a checkpoint, name its folder");

  WEFT_ASSIGN_OR_RETURN(const uint32_t version, cursor.Number<uint32_t>());
  if (version == 2 || version == 3) return absl::OkStatus();
  if (version != 0 && (version & 0xFFFFFF) == 0) {
    return Unimplemented("big-endian GGUF is not supported");
  }
  return Unimplemented("GGUF version {} is not supported, only 2 and 3", version);
}

// Keys and tensor names end up in messages and on terminals, so they must be ASCII, as the format
// asks of keys.
absl::StatusOr<std::string_view> ReadName(Cursor& cursor) {
  const size_t start = cursor.position();
  WEFT_ASSIGN_OR_RETURN(const std::string_view name, cursor.String());
  const auto printable = [](char c) { return c >= ' ' && c <= '~'; };
  if (name.empty() || name.size() > kMaxNameBytes ||
      !std::all_of(name.begin(), name.end(), printable)) {
    return DataLoss("the file is damaged: the {} bytes at {} are no name", name.size(), start);
  }
  return name;
}

absl::StatusOr<ValueType> ReadValueType(Cursor& cursor) {
  WEFT_ASSIGN_OR_RETURN(const uint32_t id, cursor.Number<uint32_t>());
  if (ValueType{id} > ValueType::kFloat64) return DataLoss("unknown value type {}", id);
  return ValueType{id};
}

absl::StatusOr<Value> ReadValue(Cursor& cursor) {
  Value value{};
  WEFT_ASSIGN_OR_RETURN(value.type, ReadValueType(cursor));
  if (value.type == ValueType::kArray) {
    value.is_array = true;
    WEFT_ASSIGN_OR_RETURN(value.type, ReadValueType(cursor));
    if (value.type == ValueType::kArray) return Unimplemented("arrays of arrays are not supported");
    WEFT_ASSIGN_OR_RETURN(value.count, cursor.Number<uint64_t>());
  }
  const size_t start = cursor.position();
  if (value.type == ValueType::kString) {
    for (uint64_t i = 0; i < value.count; ++i) WEFT_RETURN_IF_ERROR(cursor.String().status());
  } else {
    WEFT_RETURN_IF_ERROR(cursor.Take(value.count, ElementBytes(value.type)).status());
  }
  value.encoded = cursor.Since(start);
  return value;
}

// Reads what follows the name. The offset is still relative to the tensor data.
absl::Status ReadTensor(Cursor& cursor, int64_t alignment, TensorInfo& tensor) {
  WEFT_ASSIGN_OR_RETURN(const uint32_t dimensions, cursor.Number<uint32_t>());
  if (dimensions > kMaxDimensions) {
    return DataLoss("{} dimensions, where {} is the most", dimensions, kMaxDimensions);
  }
  uint64_t elements = 1;
  for (uint32_t i = 0; i < dimensions; ++i) {
    WEFT_ASSIGN_OR_RETURN(const uint64_t length, cursor.Number<uint64_t>());
    if (length == 0 || length > kMaxElements / elements) {
      return DataLoss("dimension {} has the impossible length {}", i, length);
    }
    elements *= length;
    tensor.shape.push_back(static_cast<int64_t>(length));
  }
  if (dimensions == 0) tensor.shape.push_back(1);  // A scalar.

  WEFT_ASSIGN_OR_RETURN(const uint32_t type, cursor.Number<uint32_t>());
  WEFT_ASSIGN_OR_RETURN(tensor.type, TensorTypeFromId(type));
  if (const int block_size = Describe(tensor.type).block_size; tensor.columns() % block_size != 0) {
    return DataLoss("its row length {} is not a multiple of {}'s block size {}", tensor.columns(),
                    Name(tensor.type), block_size);
  }

  WEFT_ASSIGN_OR_RETURN(const uint64_t offset, cursor.Number<uint64_t>());
  if (offset > kMaxElements) return DataLoss("its offset {} is impossible", offset);
  if (offset % alignment != 0) {
    return DataLoss("its offset {} is not a multiple of the alignment {}", offset, alignment);
  }
  tensor.offset = static_cast<int64_t>(offset);
  return absl::OkStatus();
}

absl::Status CheckExtents(const std::vector<TensorInfo>& tensors, int64_t file_bytes) {
  std::vector<const TensorInfo*> in_order;
  for (const TensorInfo& tensor : tensors) in_order.push_back(&tensor);
  std::sort(in_order.begin(), in_order.end(),
            [](const TensorInfo* a, const TensorInfo* b) { return a->offset < b->offset; });

  const TensorInfo* previous = nullptr;
  for (const TensorInfo* tensor : in_order) {
    if (previous != nullptr && previous->offset + previous->bytes() > tensor->offset) {
      return DataLoss("tensors {} and {} overlap", previous->name, tensor->name);
    }
    previous = tensor;
  }
  if (previous != nullptr && previous->offset + previous->bytes() > file_bytes) {
    return DataLoss("the file is cut short: it has {} bytes, and tensor {} ends at {}", file_bytes,
                    previous->name, previous->offset + previous->bytes());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int64_t> Alignment(const Metadata& metadata) {
  WEFT_ASSIGN_OR_RETURN(const int64_t alignment,
                        metadata.Integer(kAlignmentKey, kDefaultAlignment));
  if (alignment > kGiB || alignment < 1 || !std::has_single_bit(static_cast<uint64_t>(alignment))) {
    return DataLoss("{} is {}, not a power of two up to {}", kAlignmentKey, alignment, kGiB);
  }
  return alignment;
}

absl::StatusOr<Header> ParseHeader(std::string_view file) {
  return ParseHeader(file, std::ssize(file));
}

absl::StatusOr<Header> ParseHeader(std::string_view start, int64_t file_bytes) {
  if (file_bytes < std::ssize(start)) {
    return DataLoss("the file is said to have {} bytes, but has at least {}", file_bytes,
                    start.size());
  }
  Cursor cursor(start, file_bytes);
  WEFT_RETURN_IF_ERROR(ReadMagicAndVersion(cursor));
  WEFT_ASSIGN_OR_RETURN(const uint64_t tensor_count, cursor.Number<uint64_t>());
  WEFT_ASSIGN_OR_RETURN(const uint64_t key_count, cursor.Number<uint64_t>());

  // Nothing is reserved on a count's word: an entry takes memory once its bytes have been read.
  Header header;
  for (uint64_t i = 0; i < key_count; ++i) {
    WEFT_ASSIGN_OR_RETURN(const std::string_view key, ReadName(cursor));
    if (header.metadata.Has(key)) return DataLoss("key {} appears twice", key);
    absl::StatusOr<Value> value = ReadValue(cursor);
    if (!value.ok()) return Annotate(value.status(), fmt::format("key {}", key));
    header.metadata.Set(key, *std::move(value));
  }

  WEFT_ASSIGN_OR_RETURN(const int64_t alignment, Alignment(header.metadata));
  for (uint64_t i = 0; i < tensor_count; ++i) {
    TensorInfo& tensor = header.tensors.emplace_back();
    WEFT_ASSIGN_OR_RETURN(tensor.name, ReadName(cursor));
    WEFT_RETURN_IF_ERROR(Annotate(ReadTensor(cursor, alignment, tensor), "tensor " + tensor.name));
  }

  const int64_t data_start = RoundUp(static_cast<int64_t>(cursor.position()), alignment);
  for (TensorInfo& tensor : header.tensors) tensor.offset += data_start;
  WEFT_RETURN_IF_ERROR(CheckExtents(header.tensors, file_bytes));
  return header;
}

}  // namespace weft::gguf
