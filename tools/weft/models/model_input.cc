#include "tools/weft/models/model_input.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <memory>
#include <utility>

#include "base/status.h"
#include "kernels/quant/codec.h"
#include "model/checkpoint/checkpoint.h"

namespace weft {
namespace {

template <typename Model>
ModelInput MakeInput(std::vector<std::string> files, const std::shared_ptr<Model>& model) {
  return {std::move(files), model->metadata(), model->tensors(),
          std::bind_front(&Model::Read, model)};
}

}  // namespace

absl::StatusOr<ModelInput> ModelInput::Open(const std::string& path) {
  if (std::error_code error; std::filesystem::is_directory(path, error)) {
    WEFT_ASSIGN_OR_RETURN(const std::shared_ptr model, checkpoint::Checkpoint::Open(path));
    WEFT_ASSIGN_OR_RETURN(std::vector<std::string> paths, checkpoint::InputFiles(path));
    return MakeInput(std::move(paths), model);
  }
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr model, gguf::ModelFile::Open(path));
  return MakeInput(model->shard_paths(), model);
}

absl::Status ModelInput::ReadPiece(const gguf::TensorInfo& tensor, int64_t first,
                                   TensorPiece& piece) const {
  const int64_t count =
      std::min(TensorPiece::kMostElements, tensor.rows() * tensor.columns() - first);
  piece.stored.resize(RowBytes(tensor.type, count));
  piece.values.resize(count);
  WEFT_RETURN_IF_ERROR(read(tensor, RowBytes(tensor.type, first), piece.stored));
  DecodeRow(tensor.type, piece.stored.data(), piece.values);
  if (AllFinite(piece.values)) return absl::OkStatus();
  return InvalidArgument("tensor {} holds a NaN or an infinity", tensor.name);
}

bool AllFinite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

}  // namespace weft
