#include "tools/weft/models/convert.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <span>
#include <vector>

#include "base/log.h"
#include "base/progress.h"
#include "base/status.h"
#include "base/thread_pool.h"
#include "base/units.h"
#include "kernels/quant/codec.h"
#include "model/gguf/shards.h"
#include "model/gguf/writer.h"
#include "tools/weft/models/importance.h"
#include "tools/weft/models/model_input.h"

namespace weft {
namespace {

using gguf::TensorInfo;

constexpr uint32_t kQuantizationVersion = 2;

// A piece is one thread's task.
constexpr int64_t kPieceElements = TensorPiece::kMostElements;
constexpr int64_t kPiecesPerWrite = 256;

bool IsQuantized(TensorType type) { return Describe(type).block_size > 1; }

// The tensors as they will be written.
absl::StatusOr<std::vector<TensorInfo>> ChooseTypes(const ModelInput& input, const Mix& mix) {
  std::vector<TensorInfo> chosen(input.tensors.begin(), input.tensors.end());
  const std::vector<const TensorInfo*> ragged = ApplyMix(mix, input.metadata, chosen);
  int requantized = 0;
  for (size_t index = 0; index < chosen.size(); ++index) {
    const TensorInfo& tensor = chosen[index];
    const TensorType from = input.tensors[index].type;
    if (!CanDecode(from)) {
      return Unimplemented("tensor {} has the unsupported type {}", tensor.name, Name(from));
    }
    if (IsQuantized(from) && IsQuantized(tensor.type) && from != tensor.type) ++requantized;
  }
  if (!ragged.empty()) {
    const TensorInfo& first = *ragged.front();
    LogWarning("the rows of {} tensors are not whole blocks of {}: {} has {}, and becomes {}",
               ragged.size(), mix.name, first.name, first.columns(), Name(first.type));
  }
  if (requantized > 0) {
    LogWarning("{} tensors are already quantized; an F16 or BF16 input gives a better model",
               requantized);
  }
  return chosen;
}

absl::Status CheckOutput(const gguf::OutputFile& output, const ModelInput& input, int64_t limit) {
  for (const std::string& file : input.files) {
    if (std::error_code error; std::filesystem::equivalent(file, output.path, error)) {
      return InvalidArgument("the output {} is the input {}", output.path, file);
    }
  }
  WEFT_ASSIGN_OR_RETURN(const auto header, gguf::EncodeHeader(output.metadata, output.tensors));
  if (header.file_bytes > limit) {
    LogWarning("{} takes {}, over the limit of {}, as {} cannot be cut", output.path,
               FormatBytes(header.file_bytes), FormatBytes(limit),
               output.tensors.empty() ? "the metadata" : output.tensors.front().name);
  }
  return absl::OkStatus();
}

// One thread's memory.
struct Scratch {
  TensorPiece piece;
  std::vector<float> importance;
};

// Converts the piece of `from` that starts at the element `first`.
absl::Status ConvertPiece(const ModelInput& input, const TensorInfo& from, int64_t first,
                          TensorType type, std::span<const float> column_importance,
                          Scratch& scratch, std::byte* into) {
  WEFT_RETURN_IF_ERROR(input.ReadPiece(from, first, scratch.piece));
  auto& [stored, values] = scratch.piece;
  if (type == from.type) {
    std::ranges::copy(stored, into);
    return absl::OkStatus();
  }

  scratch.importance.resize(column_importance.empty() ? 0 : values.size());
  int64_t column = first % from.columns();
  for (float& importance : scratch.importance) {
    importance = column_importance[column];
    if (++column == from.columns()) column = 0;
  }
  EncodeRow(type, values, into, scratch.importance);
  DecodeRow(type, into, values);
  if (AllFinite(values)) return absl::OkStatus();
  DecodeRow(from.type, stored.data(), values);
  const float largest = std::ranges::max(values, {}, [](float x) { return std::abs(x); });
  return InvalidArgument("tensor {} holds {}, which is too large for {}; BF16 has the range",
                         from.name, largest, Name(type));
}

absl::Status WriteTensors(const ModelInput& input, std::span<const TensorInfo> chosen,
                          ThreadPool& pool, gguf::Writer& writer, Progress& progress) {
  std::vector<Scratch> scratch(pool.threads());
  std::vector<std::byte> converted;
  int64_t written = 0;
  for (size_t index = 0; index < chosen.size(); ++index) {
    const TensorInfo& from = input.tensors[index];
    const TensorType type = chosen[index].type;
    std::vector<float> importance;
    if (type != from.type && UsesImportance(type)) {
      WEFT_ASSIGN_OR_RETURN(importance, ColumnImportance(input, from));
    }
    const int64_t elements = from.rows() * from.columns();
    for (int64_t first = 0; first < elements; first += kPiecesPerWrite * kPieceElements) {
      const int64_t count = std::min(kPiecesPerWrite * kPieceElements, elements - first);
      converted.resize(RowBytes(type, count));
      std::vector<absl::Status> results(DivideRoundingUp(count, kPieceElements));
      pool.ParallelFor(std::ssize(results), [&](int64_t piece, int thread) {
        const int64_t start = piece * kPieceElements;
        results[piece] = ConvertPiece(input, from, first + start, type, importance, scratch[thread],
                                      &converted[RowBytes(type, start)]);
      });
      for (const absl::Status& result : results) WEFT_RETURN_IF_ERROR(result);
      WEFT_RETURN_IF_ERROR(writer.Append(converted));
      progress.Update(written += std::ssize(converted));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ConvertModel(const std::string& input,
                                                      const std::string& output, const Mix& mix,
                                                      int threads, int64_t shard_bytes) {
  WEFT_ASSIGN_OR_RETURN(ModelInput model, ModelInput::Open(input));
  WEFT_ASSIGN_OR_RETURN(const std::vector<TensorInfo> chosen, ChooseTypes(model, mix));
  for (const auto key : {gguf::kShardIndexKey, gguf::kShardCountKey, gguf::kTotalTensorsKey}) {
    model.metadata.Erase(key);
  }
  model.metadata.SetUint32("general.file_type", mix.file_type);
  model.metadata.SetUint32("general.quantization_version", kQuantizationVersion);

  WEFT_ASSIGN_OR_RETURN(const std::vector<gguf::OutputFile> files,
                        gguf::CutIntoShards(output, model.metadata, chosen, shard_bytes));
  std::vector<std::string> paths;
  for (const gguf::OutputFile& file : files) {
    WEFT_RETURN_IF_ERROR(CheckOutput(file, model, shard_bytes));
    paths.push_back(file.path);
  }
  WEFT_ASSIGN_OR_RETURN(const auto writer, gguf::Writer::Create(files));

  ThreadPool pool(std::max(threads, 1));
  Progress progress(fmt::format("Converting to {}", mix.name), gguf::TotalBytes(chosen));
  WEFT_RETURN_IF_ERROR(WriteTensors(model, chosen, pool, *writer, progress));
  WEFT_RETURN_IF_ERROR(writer->Commit());
  if (std::error_code error; files.size() > 1 && std::filesystem::is_regular_file(output, error)) {
    LogWarning("{} is an older file; the new model is {}", output, paths.front());
  }
  return paths;
}

}  // namespace weft
