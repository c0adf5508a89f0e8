#include "worker/weights/weight_loader.h"

#include "base/status.h"
#include "kernels/quant/codec.h"
#include "worker/weights/derived_tensor.h"

namespace weft {

absl::Status RowReader::Read(int64_t row, std::span<float> values) {
  WEFT_RETURN_IF_ERROR(reader_(row * std::ssize(encoded_), encoded_));
  DecodeRow(type_, encoded_.data(), values);
  return absl::OkStatus();
}

template <typename T>
T WeightLoader::Keep(absl::StatusOr<T> result) {
  status_.Update(result.status());
  return result.ok() ? *std::move(result) : T{};
}

TensorReader WeightLoader::Open(const TensorSpec& spec) {
  if (!status_.ok()) return nullptr;
  TensorReader stored = Keep(tensors_.Open(spec.Stored(), observers_.fetched));
  return spec.origin ? DeriveTensor(spec, std::move(stored)) : stored;
}

Weights WeightLoader::LoadMatrix(const TensorSpec& spec, Residence residence) {
  const TensorReader reader = Open(spec);
  if (!status_.ok()) return {};
  const auto source = [&](int64_t offset, std::span<std::byte> into) {
    WEFT_RETURN_IF_ERROR(reader(offset, into));
    return observers_.loaded(std::ssize(into));
  };
  const WeightShape shape = {spec.type, spec.rows, spec.columns, spec.matrices, residence};
  if (shelf_ == nullptr) return Keep(backend_.LoadWeights(shape, source));

  const auto key = WeightShelf::Key::Of(spec, residence);
  if (shelf_->Has(key)) {
    status_.Update(observers_.kept(spec.matrices * spec.matrix_bytes()));
    status_.Update(observers_.loaded(spec.matrices * spec.matrix_bytes()));
  }
  Weights weights = Keep(shelf_->Lend(key, shape, source));
  if (status_.ok()) backend_.Borrow(weights);
  return weights;
}

std::vector<ExpertRange> WeightLoader::Divide(const TensorSpec& slice, Residence residence) const {
  if (shelf_ == nullptr) return {{slice.first_matrix, slice.matrices}};
  return shelf_->Divide(WeightShelf::Key::Of(slice, residence));
}

RowReader WeightLoader::OpenRows(const TensorSpec& spec) { return {spec, Open(spec)}; }

std::vector<float> WeightLoader::LoadOnHost(const std::optional<TensorSpec>& spec) {
  if (!spec) return {};
  const TensorReader reader = Open(*spec);
  if (!status_.ok()) return {};
  std::vector<std::byte> encoded(spec->matrix_bytes());
  status_.Update(reader(0, encoded));
  std::vector<float> values(spec->rows * spec->columns);
  DecodeRow(spec->type, encoded.data(), values);
  return values;
}

DeviceVector WeightLoader::LoadVector(const std::optional<TensorSpec>& spec) {
  const std::vector<float> values = LoadOnHost(spec);
  if (values.empty()) return {};
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  DeviceVector vector = {Allocate(std::ssize(bytes))};
  if (!status_.ok()) return {};
  backend_.Upload(bytes, vector.buffer.get());
  status_.Update(observers_.loaded(std::ssize(bytes)));
  return vector;
}

Buffer WeightLoader::Allocate(int64_t bytes) {
  return status_.ok() ? Keep(backend_.Allocate(bytes)) : Buffer();
}

}  // namespace weft
