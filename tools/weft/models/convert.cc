#include "tools/weft/models/convert.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/progress.h"
#include "base/status.h"
#include "base/thread_pool.h"
#include "base/units.h"
#include "kernels/quant/codec.h"
#include "model/checkpoint/checkpoint.h"
#include "model/gguf/shards.h"
#include "model/gguf/writer.h"

namespace weft {
namespace {

using gguf::TensorInfo;

constexpr uint32_t kQuantizationVersion = 2;

// Rows are whole blocks in both types, so a tensor can be cut at any multiple of the largest block
// size. A piece is one thread's task, and stays in its cache.
constexpr int64_t kPieceElements = 32 * 1024;
constexpr int64_t kPiecesPerWrite = 256;

// A GGUF model or a checkpoint.
struct Input {
  std::vector<std::string> files;
  gguf::Metadata metadata;
  std::span<const TensorInfo> tensors;
  std::function<absl::Status(const TensorInfo&, int64_t offset, std::span<std::byte>)> read;
};

template <typename Model>
Input MakeInput(std::vector<std::string> files, const std::shared_ptr<Model>& model) {
  return {std::move(files), model->metadata(), model->tensors(),
          std::bind_front(&Model::Read, model)};
}

absl::StatusOr<Input> OpenInput(const std::string& path) {
  if (std::error_code error; std::filesystem::is_directory(path, error)) {
    WEFT_ASSIGN_OR_RETURN(const std::shared_ptr model, checkpoint::Checkpoint::Open(path));
    WEFT_ASSIGN_OR_RETURN(std::vector<std::string> files, checkpoint::InputFiles(path));
    return MakeInput(std::move(files), model);
  }
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr model, gguf::ModelFile::Open(path));
  return MakeInput(model->shard_paths(), model);
}

bool IsQuantized(TensorType type) { return Describe(type).block_size > 1; }

// The tensors as they will be written.
absl::StatusOr<std::vector<TensorInfo>> ChooseTypes(const Input& input, const Mix& mix) {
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

absl::Status CheckOutput(const gguf::OutputFile& output, const Input& input, int64_t limit) {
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

bool AllFinite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

// One thread's memory.
struct Scratch {
  std::vector<std::byte> stored;
  std::vector<float> values;
};

// Converts `count` elements of `from`, starting at `first`.
absl::Status ConvertPiece(const Input& input, const TensorInfo& from, int64_t first, int64_t count,
                          TensorType type, Scratch& scratch, std::byte* into) {
  scratch.stored.resize(RowBytes(from.type, count));
  scratch.values.resize(count);
  WEFT_RETURN_IF_ERROR(input.read(from, RowBytes(from.type, first), scratch.stored));
  DecodeRow(from.type, scratch.stored.data(), scratch.values);
  if (!AllFinite(scratch.values)) {
    return InvalidArgument("tensor {} holds a NaN or an infinity", from.name);
  }
  if (type == from.type) {
    std::ranges::copy(scratch.stored, into);
    return absl::OkStatus();
  }

  EncodeRow(type, scratch.values, into);
  DecodeRow(type, into, scratch.values);
  if (AllFinite(scratch.values)) return absl::OkStatus();
  DecodeRow(from.type, scratch.stored.data(), scratch.values);
  const float largest = std::ranges::max(scratch.values, {}, [](float x) { return std::abs(x); });
  return InvalidArgument("tensor {} holds {}, which is too large for {}; BF16 has the range",
                         from.name, largest, Name(type));
}

absl::Status WriteTensors(const Input& input, std::span<const TensorInfo> chosen, ThreadPool& pool,
                          gguf::Writer& writer, Progress& progress) {
  std::vector<Scratch> scratch(pool.threads());
  std::vector<std::byte> converted;
  int64_t written = 0;
  for (size_t index = 0; index < chosen.size(); ++index) {
    const TensorInfo& from = input.tensors[index];
    const TensorType type = chosen[index].type;
    const int64_t elements = from.rows() * from.columns();
    for (int64_t first = 0; first < elements; first += kPiecesPerWrite * kPieceElements) {
      const int64_t count = std::min(kPiecesPerWrite * kPieceElements, elements - first);
      converted.resize(RowBytes(type, count));
      std::vector<absl::Status> results(DivideRoundingUp(count, kPieceElements));
      pool.ParallelFor(std::ssize(results), [&](int64_t piece, int thread) {
        const int64_t start = piece * kPieceElements;
        results[piece] =
            ConvertPiece(input, from, first + start, std::min(kPieceElements, count - start), type,
                         scratch[thread], &converted[RowBytes(type, start)]);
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
  WEFT_ASSIGN_OR_RETURN(Input model, OpenInput(input));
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
