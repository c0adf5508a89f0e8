#include "model/checkpoint/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/units.h"
#include "model/checkpoint/chat_templates.h"
#include "model/checkpoint/special_tokens.h"
#include "model/checkpoint/vocabulary.h"

namespace weft::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr char kEmbedding[] = "model.embed_tokens.weight";
constexpr char kOutput[] = "lm_head.weight";
constexpr char kRopeDivisors[] = "rope_freqs.weight";

// In the checkpoint's order.
std::string FormatShape(const std::vector<int64_t>& shape) {
  return "[" + absl::StrJoin(shape.rbegin(), shape.rend(), ", ") + "]";
}

absl::StatusOr<bool> AreEqual(const Safetensors& weights, const gguf::TensorInfo& a,
                              const gguf::TensorInfo& b) {
  if (a.type != b.type || a.shape != b.shape) return false;
  std::string from_a;
  std::string from_b;
  for (int64_t offset = 0; offset < a.bytes() && from_a == from_b; offset += kMiB) {
    from_a.resize(std::min(kMiB, a.bytes() - offset));
    from_b.resize(from_a.size());
    WEFT_RETURN_IF_ERROR(weights.Read(a, offset, std::as_writable_bytes(std::span(from_a))));
    WEFT_RETURN_IF_ERROR(weights.Read(b, offset, std::as_writable_bytes(std::span(from_b))));
  }
  return from_a == from_b;
}

absl::Status DescribeText(const std::string& folder, int64_t vocabulary, gguf::Metadata& metadata) {
  WEFT_ASSIGN_OR_RETURN(const Json tokenizer, Json::Read(folder + "/tokenizer.json"));
  WEFT_ASSIGN_OR_RETURN(const Json settings,
                        Json::ReadIfPresent(folder + "/tokenizer_config.json"));
  WEFT_RETURN_IF_ERROR(DescribeVocabulary(tokenizer, settings, vocabulary, metadata));
  WEFT_RETURN_IF_ERROR(DescribeSpecialTokens(folder, tokenizer, settings, metadata));
  return DescribeChatTemplates(folder, settings, metadata);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Checkpoint>> Checkpoint::Open(const std::string& folder) {
  WEFT_ASSIGN_OR_RETURN(Config config, Config::Read(folder));
  WEFT_ASSIGN_OR_RETURN(Safetensors weights, Safetensors::Open(folder));
  std::unique_ptr<Checkpoint> checkpoint(new Checkpoint(std::move(config), std::move(weights)));

  // This comes first because it ties the configuration's sizes to the sizes of real files.
  WEFT_RETURN_IF_ERROR(Annotate(checkpoint->MapTensors(), folder));
  gguf::Metadata& metadata = checkpoint->metadata_;
  std::error_code error;
  metadata.SetString("general.name", fs::canonical(folder, error).filename().string());
  checkpoint->config_.Describe(metadata);
  WEFT_RETURN_IF_ERROR(DescribeText(folder, checkpoint->config_.vocabulary, metadata));
  return checkpoint;
}

absl::Status Checkpoint::MapTensors() {
  // Of two tied tensors, either may be the one that was saved.
  const bool swapped = config_.tied_embeddings && !weights_.tensors().contains(kEmbedding);
  WEFT_RETURN_IF_ERROR(Map(swapped ? kOutput : kEmbedding, "token_embd.weight",
                           {config_.width, config_.vocabulary}));
  if (!config_.rope.divisors.empty()) {
    tensors_.push_back({kRopeDivisors, TensorType::kF32, {std::ssize(config_.rope.divisors)}});
  }
  for (uint32_t layer = 0; layer < config_.layers; ++layer) {
    for (const auto& block : {config_.family->attention, config_.family->feed_forward}) {
      for (const Module& module : block) WEFT_RETURN_IF_ERROR(MapModule(layer, module));
    }
  }
  WEFT_RETURN_IF_ERROR(Map("model.norm.weight", "output_norm.weight", {config_.width}));
  WEFT_RETURN_IF_ERROR(MapOutput());

  for (const auto& [name, tensor] : weights_.tensors()) {
    // Old checkpoints store RoPE's frequencies, which follow from the configuration.
    if (used_.contains(name) || name.ends_with(".rotary_emb.inv_freq")) continue;
    return Unimplemented("tensor {} is no part of a {} model of {} layers", name,
                         config_.family->model_type, config_.layers);
  }
  return absl::OkStatus();
}

absl::Status Checkpoint::MapModule(uint32_t layer, const Module& module) {
  const std::string from = fmt::format("model.layers.{}.{}", layer, module.checkpoint_name);
  const std::string to = fmt::format("blk.{}.{}", layer, module.gguf_name);
  if (module.interleave) interleaved_.insert({to + ".weight", to + ".bias"});

  const int64_t rows = config_.Length(module.rows);
  std::vector<int64_t> shape = {config_.Length(module.columns), rows};
  if (module.columns == Extent::kOne) shape = {rows};
  WEFT_RETURN_IF_ERROR(Map(from + ".weight", to + ".weight", shape));

  const bool has_bias =
      module.bias == Module::Bias::kRequired ||
      (module.bias == Module::Bias::kOptional && weights_.tensors().contains(from + ".bias"));
  return has_bias ? Map(from + ".bias", to + ".bias", {rows}) : absl::OkStatus();
}

// A tied checkpoint may store the matrix twice. If the two differ, fine-tuning has untied them.
absl::Status Checkpoint::MapOutput() {
  if (config_.tied_embeddings) {
    const auto output = weights_.tensors().find(kOutput);
    if (output == weights_.tensors().end()) return absl::OkStatus();
    used_.insert(kOutput);
    WEFT_ASSIGN_OR_RETURN(const bool equal, AreEqual(weights_, tensors_.front(), output->second));
    if (equal) return absl::OkStatus();
  }
  return Map(kOutput, "output.weight", {config_.width, config_.vocabulary});
}

absl::Status Checkpoint::Map(const std::string& name, const std::string& gguf_name,
                             const std::vector<int64_t>& shape) {
  const auto stored = weights_.tensors().find(name);
  if (stored == weights_.tensors().end()) return NotFound("tensor {} is missing", name);
  if (stored->second.shape != shape) {
    return InvalidArgument("tensor {} has the shape {}, but config.json implies {}", name,
                           FormatShape(stored->second.shape), FormatShape(shape));
  }
  used_.insert(name);
  tensors_.emplace_back(stored->second).name = gguf_name;
  return absl::OkStatus();
}

absl::Status Checkpoint::Read(const gguf::TensorInfo& tensor, int64_t offset,
                              std::span<std::byte> into) const {
  if (tensor.name == kRopeDivisors) {
    const auto bytes = std::as_bytes(std::span(config_.rope.divisors));
    std::memcpy(into.data(), bytes.subspan(offset).data(), into.size());
    return absl::OkStatus();
  }
  if (!interleaved_.contains(tensor.name)) return weights_.Read(tensor, offset, into);

  // Rows 2i and 2i + 1 of a head come from its rows i and half + i. A bias has rows of one element.
  const int64_t row_bytes = tensor.bytes() / tensor.shape.back();
  while (!into.empty()) {
    const int64_t row = offset / row_bytes;
    const int64_t in_head = row % config_.head_size;
    const int64_t source = row - in_head + in_head / 2 + in_head % 2 * (config_.head_size / 2);
    const int64_t in_row = offset % row_bytes;
    const int64_t count = std::min(std::ssize(into), row_bytes - in_row);
    WEFT_RETURN_IF_ERROR(weights_.Read(tensor, source * row_bytes + in_row, into.first(count)));
    offset += count;
    into = into.subspan(count);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> InputFiles(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.ends_with(".safetensors") || name == kWeightsIndexFile ||
        std::ranges::count(kDescriptionFiles, name) > 0) {
      paths.push_back(entry->path());
    }
  }
  if (error) return FailedPrecondition("cannot list {}: {}", folder, error.message());
  std::ranges::sort(paths);
  return paths;
}

}  // namespace weft::checkpoint
