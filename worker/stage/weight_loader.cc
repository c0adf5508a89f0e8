#include "worker/stage/weight_loader.h"

#include "base/status.h"
#include "kernels/quant/codec.h"

namespace weft {

absl::Status ReadRow(const gguf::ModelFile& file, const gguf::TensorInfo& tensor, int64_t row,
                     std::vector<std::byte>& encoded, std::span<float> values) {
  const int64_t row_bytes = RowBytes(tensor.type, tensor.columns());
  encoded.resize(row_bytes);
  WEFT_RETURN_IF_ERROR(file.Read(tensor, row * row_bytes, encoded));
  DecodeRow(tensor.type, encoded.data(), values);
  return absl::OkStatus();
}

template <typename T>
T WeightLoader::Keep(absl::StatusOr<T> result) {
  status_.Update(result.status());
  return result.ok() ? *std::move(result) : T{};
}

Weights WeightLoader::LoadMatrix(const TensorSpec& spec) {
  if (!status_.ok()) return {};
  const gguf::TensorInfo& tensor = *file_.Find(spec.name);
  const auto source = [&](int64_t offset, std::span<std::byte> into) {
    WEFT_RETURN_IF_ERROR(file_.Read(tensor, offset, into));
    return observer_(static_cast<int64_t>(into.size()));
  };
  return Keep(backend_.LoadWeights({spec.type, spec.rows, spec.columns}, source));
}

std::vector<float> WeightLoader::LoadOnHost(const std::optional<TensorSpec>& spec) {
  if (!spec || !status_.ok()) return {};
  std::vector<float> values(spec->columns);
  std::vector<std::byte> encoded;
  status_.Update(ReadRow(file_, *file_.Find(spec->name), 0, encoded, values));
  return values;
}

DeviceVector WeightLoader::LoadVector(const std::optional<TensorSpec>& spec) {
  const std::vector<float> values = LoadOnHost(spec);
  if (values.empty()) return {};
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  DeviceVector vector = {Allocate(std::ssize(bytes))};
  if (!status_.ok()) return {};
  backend_.Upload(bytes, vector.buffer.get());
  status_.Update(observer_(std::ssize(bytes)));
  return vector;
}

Buffer WeightLoader::Allocate(int64_t bytes) {
  return status_.ok() ? Keep(backend_.Allocate(bytes)) : Buffer();
}

}  // namespace weft
