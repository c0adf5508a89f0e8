#include "tools/weft/models/random_model.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/progress.h"
#include "base/status.h"
#include "model/gguf/header.h"
#include "model/gguf/writer.h"
#include "tools/weft/models/mix.h"
#include "tools/weft/models/random_weights.h"

namespace weft {
namespace {

using enum TensorType;

constexpr int kFixedTokens = 3 + 256;
constexpr int64_t kChunkElements = 1 << 20;

struct MatrixTypes {
  TensorType usual;
  TensorType output;
};

absl::Status CheckShape(const RandomShape& shape) {
  if (std::min({shape.layers, shape.width, shape.inner, shape.heads, shape.kv_heads,
                shape.head_size, shape.context}) < 1 ||
      shape.vocabulary < kFixedTokens) {
    return InvalidArgument("a random model needs positive sizes and {} tokens", kFixedTokens);
  }
  return absl::OkStatus();
}

// The strings over ▁ and a to z, shortest first, so that each longer one is a merge of two others.
std::string FillerToken(int index) {
  std::string text;
  for (++index; index > 0; index = (index - 1) / 27) {
    const int letter = (index - 1) % 27;
    text += letter == 0 ? "▁" : std::string(1, static_cast<char>('a' + letter - 1));
  }
  return text;
}

void DescribeVocabulary(int size, gguf::Metadata& metadata) {
  enum TokenType : int32_t { kNormal = 1, kUnknown = 2, kControl = 3, kByte = 6 };
  std::vector<std::string> tokens = {"<unk>", "<s>", "</s>"};
  std::vector<int32_t> types = {kUnknown, kControl, kControl};
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  types.resize(kFixedTokens, kByte);
  types.resize(size, kNormal);
  std::vector<float> scores(kFixedTokens);
  for (int filler = 0; filler < size - kFixedTokens; ++filler) {
    tokens.push_back(FillerToken(filler));
    scores.push_back(static_cast<float>(-filler));
  }
  metadata.SetString("tokenizer.ggml.model", "llama");
  metadata.SetStrings("tokenizer.ggml.tokens", tokens);
  metadata.SetInt32s("tokenizer.ggml.token_type", types);
  metadata.SetFloats("tokenizer.ggml.scores", scores);
  metadata.SetUint32("tokenizer.ggml.unknown_token_id", 0);
  metadata.SetUint32("tokenizer.ggml.bos_token_id", 1);
  metadata.SetUint32("tokenizer.ggml.eos_token_id", 2);
  metadata.SetBool("tokenizer.ggml.add_bos_token", true);
}

gguf::Metadata DescribeModel(const RandomShape& shape) {
  gguf::Metadata metadata;
  const std::string prefix = shape.architecture + ".";
  metadata.SetString("general.architecture", shape.architecture);
  metadata.SetString("general.name", "random");
  metadata.SetUint32(prefix + "block_count", shape.layers);
  metadata.SetUint32(prefix + "context_length", shape.context);
  metadata.SetUint32(prefix + "embedding_length", shape.width);
  metadata.SetUint32(prefix + "feed_forward_length", shape.inner);
  metadata.SetUint32(prefix + "attention.head_count", shape.heads);
  metadata.SetUint32(prefix + "attention.head_count_kv", shape.kv_heads);
  metadata.SetUint32(prefix + "attention.key_length", shape.head_size);
  metadata.SetUint32(prefix + "attention.value_length", shape.head_size);
  metadata.SetUint32(prefix + "rope.dimension_count", shape.head_size);
  metadata.SetFloat(prefix + "attention.layer_norm_rms_epsilon", 1e-5F);
  if (shape.experts > 0) {
    metadata.SetUint32(prefix + "expert_count", shape.experts);
    metadata.SetUint32(prefix + "expert_used_count", shape.experts_used);
    metadata.SetUint32(prefix + "expert_feed_forward_length", shape.inner);
    metadata.SetUint32(prefix + "expert_shared_feed_forward_length", shape.shared_inner);
  }
  if (shape.architecture.starts_with("granite")) {  // Granite 3.1's.
    metadata.SetFloat(prefix + "embedding_scale", 12);
    metadata.SetFloat(prefix + "residual_scale", 0.22F);
    metadata.SetFloat(prefix + "attention.scale", 1.0F / static_cast<float>(shape.head_size));
    metadata.SetFloat(prefix + "logit_scale", 6);
  }
  DescribeVocabulary(shape.vocabulary, metadata);
  return metadata;
}

std::vector<gguf::TensorInfo> ListTensors(const RandomShape& shape, const MatrixTypes& mix) {
  std::vector<gguf::TensorInfo> tensors;
  const auto add_vector = [&](const std::string& name, int64_t length) {
    tensors.push_back({name, kF32, {length}});
  };
  const auto add_matrix = [&](const std::string& name, TensorType type, int64_t rows,
                              int64_t columns, int matrices = 0) {
    if (columns % Describe(type).block_size != 0) type = columns % 32 == 0 ? kQ8_0 : kF16;
    tensors.push_back({name + ".weight", type, {columns, rows}});
    if (matrices > 0) tensors.back().shape.push_back(matrices);
  };
  const int64_t queries = int64_t{shape.heads} * shape.head_size;
  const int64_t keys = int64_t{shape.kv_heads} * shape.head_size;

  add_matrix("token_embd", mix.usual, shape.vocabulary, shape.width);
  for (int layer = 0; layer < shape.layers; ++layer) {
    const std::string block = fmt::format("blk.{}.", layer);
    add_vector(block + "attn_norm.weight", shape.width);
    add_matrix(block + "attn_q", mix.usual, queries, shape.width);
    add_matrix(block + "attn_k", mix.usual, keys, shape.width);
    add_matrix(block + "attn_v", mix.usual, keys, shape.width);
    if (shape.architecture.starts_with("qwen2")) {
      add_vector(block + "attn_q.bias", queries);
      add_vector(block + "attn_k.bias", keys);
      add_vector(block + "attn_v.bias", keys);
    } else if (shape.architecture.starts_with("qwen3")) {
      add_vector(block + "attn_q_norm.weight", shape.head_size);
      add_vector(block + "attn_k_norm.weight", shape.head_size);
    } else if (shape.architecture == "olmoe") {
      add_vector(block + "attn_q_norm.weight", queries);
      add_vector(block + "attn_k_norm.weight", keys);
    }
    add_matrix(block + "attn_output", mix.usual, shape.width, queries);
    add_vector(block + "ffn_norm.weight", shape.width);
    const auto add_gated = [&](const char* suffix, int inner, int experts) {
      add_matrix(block + "ffn_gate" + suffix, mix.usual, inner, shape.width, experts);
      add_matrix(block + "ffn_up" + suffix, mix.usual, inner, shape.width, experts);
      add_matrix(block + "ffn_down" + suffix, mix.usual, shape.width, inner, experts);
    };
    if (shape.experts > 0) {
      tensors.push_back({block + "ffn_gate_inp.weight", kF32, {shape.width, shape.experts}});
    }
    add_gated(shape.experts > 0 ? "_exps" : "", shape.inner, shape.experts);
    if (shape.shared_inner > 0) add_gated("_shexp", shape.shared_inner, 0);
    if (shape.architecture == "qwen2moe")
      add_vector(block + "ffn_gate_inp_shexp.weight", shape.width);
  }
  add_vector("output_norm.weight", shape.width);
  add_matrix("output", mix.output, shape.vocabulary, shape.width);
  return tensors;
}

absl::StatusOr<gguf::Header> RandomHeader(const RandomShape& shape, std::string_view type) {
  WEFT_RETURN_IF_ERROR(CheckShape(shape));
  if (const absl::StatusOr<TensorType> usual = TensorTypeFromName(type); usual.ok()) {
    if (!Describe(*usual).supported) return Unimplemented("tensor type {} is not supported", type);
    const TensorType output = RowBytes(*usual, 256) >= 256 ? *usual : kQ6_K;
    return gguf::Header{DescribeModel(shape), ListTensors(shape, {*usual, output})};
  }
  WEFT_ASSIGN_OR_RETURN(const Mix mix, ParseMix(type));
  gguf::Header header = {DescribeModel(shape), ListTensors(shape, {kF32, kF32})};
  ApplyMix(mix, header.metadata, header.tensors);
  return header;
}

}  // namespace

absl::StatusOr<RandomShape> NamedShape(std::string_view name) {
  const std::pair<std::string_view, RandomShape> shapes[] = {
      {"tiny", {"llama", 7, 256, 512, 6, 2, 64, /*vocabulary=*/512, /*context=*/4096}},
      {"1b", {"llama", 22, 2048, 5632, 32, 4, 64}},     // TinyLlama.
      {"7b", {"llama", 32, 4096, 11008, 32, 32, 128}},  // Llama 2.
      {"8b", {"llama", 32, 4096, 14336, 32, 8, 128}},   // Llama 3, with Llama 2's vocabulary.
      {"70b", {"llama", 80, 8192, 28672, 64, 8, 128}},  // Likewise.
      {"tiny-moe", {"qwen2moe", 7, 384, 256, 6, 2, 64, 512, 4096, 7, 3, /*shared_inner=*/256}},
      // Granite 3.1 1B-A400M and Qwen3-30B-A3B, with Llama 2's vocabulary.
      {"moe", {"llama", 24, 1024, 512, 16, 8, 64, 32000, 32768, 32, 8}},
      {"30b-moe", {"qwen3moe", 48, 2048, 768, 32, 4, 128, 32000, 32768, 128, 8}},
      // Qwen3-235B-A22B, exactly.
      {"235b-moe", {"qwen3moe", 94, 4096, 1536, 64, 4, 128, 151936, 40960, 128, 8}},
  };
  for (const auto& [shape_name, shape] : shapes) {
    if (shape_name == absl::AsciiStrToLower(std::string(name))) return shape;
  }
  const std::string known = absl::StrJoin(
      shapes, ", ", [](std::string* out, const auto& named) { out->append(named.first); });
  return InvalidArgument("unknown shape \"{}\"; there are {}", name, known);
}

absl::StatusOr<ModelSpec> RandomSpec(const RandomShape& shape, std::string_view type) {
  const auto read = [&](const std::string& /*path*/) { return RandomHeader(shape, type); };
  WEFT_ASSIGN_OR_RETURN(const auto file, gguf::ModelFile::FromHeaders("a random model", read));
  return ReadModelSpec(*file);
}

absl::Status WriteRandomModel(const RandomShape& shape, std::string_view type, uint64_t seed,
                              const std::string& path) {
  WEFT_RETURN_IF_ERROR(RandomSpec(shape, type).status());
  WEFT_ASSIGN_OR_RETURN(const gguf::Header header, RandomHeader(shape, type));
  const std::vector<gguf::TensorInfo>& tensors = header.tensors;
  WEFT_ASSIGN_OR_RETURN(const auto writer, gguf::Writer::Create(path, header.metadata, tensors));

  Progress progress("Making a random model", gguf::TotalBytes(tensors));
  RandomWeights weights(seed);
  std::vector<std::byte> chunk;
  int64_t written = 0;
  for (const gguf::TensorInfo& tensor : tensors) {
    if (tensor.name.ends_with("norm.weight")) {
      const std::vector<float> ones(tensor.columns(), 1);
      WEFT_RETURN_IF_ERROR(writer->Append(std::as_bytes(std::span(ones))));
      progress.Update(written += tensor.bytes());
      continue;
    }
    for (int64_t left = tensor.bytes(); left > 0; left -= std::ssize(chunk)) {
      chunk.resize(std::min(left, RowBytes(tensor.type, kChunkElements)));
      weights.Fill(tensor.type, chunk);
      WEFT_RETURN_IF_ERROR(writer->Append(chunk));
      progress.Update(written += std::ssize(chunk));
    }
  }
  return writer->Commit();
}

}  // namespace weft
