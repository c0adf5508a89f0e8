// The K mixes give each tensor the type that llama-quantize gives it, so that a name such as Q4_K_M
// means one size and quality whoever wrote the file.
#include "tools/weft/models/mix.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace weft {
namespace {

using enum TensorType;

constexpr Mix kMixes[] = {
    {"F32", 0, kF32},
    {"F16", 1, kF16},
    {"BF16", 32, kBF16},
    {"Q8_0", 7, kQ8_0},
    {"Q4_0", 2, kQ4_0},
    {"Q4_1", 3, kQ4_1},
    {"Q5_0", 8, kQ5_0},
    {"Q5_1", 9, kQ5_1},
    {"Q2_K", 10, kQ2_K},
    {"Q3_K_S", 11, kQ3_K},
    {"Q3_K_M", 12, kQ3_K, "Q3_K"},
    {"Q3_K_L", 13, kQ3_K},
    {"Q4_K_S", 14, kQ4_K},
    {"Q4_K_M", 15, kQ4_K, "Q4_K"},
    {"Q5_K_S", 16, kQ5_K},
    {"Q5_K_M", 17, kQ5_K, "Q5_K"},
    {"Q6_K", 18, kQ6_K},
};

constexpr int kKBlockSize = 256;

enum Role { kExact, kEmbedding, kHead, kKey, kValue, kAttentionOutput, kDown, kOther };

// By a part of the tensor's name. A router's choice of experts turns on small differences, and
// convolutions and positions are not read by a matrix product.
constexpr std::pair<std::string_view, Role> kRoles[] = {
    {"_norm.weight", kExact},
    {"ffn_gate_inp.weight", kExact},
    {"ssm_conv1d", kExact},
    {"shortconv.conv.", kExact},
    {"position_embd", kExact},
    {"token_types", kExact},
    {"attn_k.weight", kKey},
    {"attn_v.weight", kValue},
    {"attn_qkv.weight", kValue},
    {"attn_kv_b.weight", kValue},
    {"ffn_down", kDown},
    {"attn_output.weight", kAttentionOutput},
    {"attn_qkv_gate.weight", kValue},
};

// What a rule may ask about a matrix.
struct Place {
  int64_t layer;  // For values, among the layers that have them.
  int64_t layers;
  int64_t heads_per_kv_head;
  int64_t experts;
  bool is_70b;
};

bool Always(const Place& /*at*/) { return true; }
bool First(const Place& at) { return at.layer == 0; }
bool FirstTwo(const Place& at) { return at.layer < 2; }
bool FirstFour(const Place& at) { return at.layer < 4; }
bool FirstSixteenth(const Place& at) { return at.layer < at.layers / 16; }
bool FirstEighth(const Place& at) { return at.layer < at.layers / 8; }
bool EndsAndThirds(const Place& at) {
  return FirstEighth(at) || at.layer >= 7 * at.layers / 8 || (at.layer - at.layers / 8) % 3 == 2;
}
bool FewKvHeads(const Place& at) { return at.heads_per_kv_head >= 4; }
bool EightExperts(const Place& at) { return at.experts == 8; }
bool Is70B(const Place& at) { return at.is_70b; }

struct Rule {
  Role role;
  std::string_view mixes;  // Those whose names contain one of these words.
  bool (*holds)(const Place&);
  TensorType type;
};

// The first that applies decides. A matrix with none has the mix's usual type.
// clang-format off
constexpr Rule kRules[] = {
    {kEmbedding,       "_0 _1",          Always,         kQ8_0},
    {kHead,            "_0 _1",          Always,         kQ8_0},
    {kHead,            "_K",             Always,         kQ6_K},
    {kKey,             "_K",             EightExperts,   kQ8_0},
    {kValue,           "_K",             EightExperts,   kQ8_0},
    {kValue,           "Q4_K_M Q5_K_M",  EndsAndThirds,  kQ6_K},
    {kValue,           "Q2_K Q3_K Q4_K", Is70B,          kQ5_K},
    {kValue,           "Q2_K",           FewKvHeads,     kQ4_K},
    {kValue,           "Q2_K",           Always,         kQ3_K},
    {kValue,           "Q3_K_M",         FirstTwo,       kQ5_K},
    {kValue,           "Q3_K_M",         Always,         kQ4_K},
    {kValue,           "Q3_K_L",         Always,         kQ5_K},
    {kValue,           "Q4_K_S",         FirstFour,      kQ5_K},
    // The one rule that llama-quantize lacks. docs/quantizing.md has the evidence.
    {kAttentionOutput, "_K",             First,          kQ8_0},
    {kAttentionOutput, "Q3_K_L",         EightExperts,   kQ3_K},
    {kAttentionOutput, "Q2_K Q3_K Q4_K", EightExperts,   kQ5_K},
    {kAttentionOutput, "Q2_K",           Always,         kQ3_K},
    {kAttentionOutput, "Q3_K_M",         Always,         kQ4_K},
    {kAttentionOutput, "Q3_K_L",         Always,         kQ5_K},
    {kDown,            "Q2_K",           Always,         kQ3_K},
    {kDown,            "Q3_K_M",         FirstSixteenth, kQ5_K},
    {kDown,            "Q3_K_M",         Always,         kQ4_K},
    {kDown,            "Q3_K_L",         Always,         kQ5_K},
    {kDown,            "Q4_K_S",         FirstEighth,    kQ5_K},
    {kDown,            "Q4_K_M Q5_K_M",  EndsAndThirds,  kQ6_K},
};
// clang-format on

// For rows that are not whole blocks. Where these do not fit either, the type is F16.
constexpr std::pair<TensorType, TensorType> kFallbacks[] = {
    {kQ2_K, kQ4_0}, {kQ3_K, kQ4_0}, {kQ4_K, kQ5_0}, {kQ5_K, kQ5_1}, {kQ6_K, kQ8_0}};

Role RoleOf(const gguf::TensorInfo& tensor, bool tied) {
  if (tensor.rows() == 1 || !tensor.name.ends_with(".weight")) return kExact;
  if (tensor.name == "output.weight") return kHead;
  if (tensor.name == "token_embd.weight") return tied ? kHead : kEmbedding;
  for (const auto& [part, role] : kRoles) {
    if (tensor.name.find(part) != std::string::npos) return role;
  }
  return kOther;
}

// N of "blk.N.", or else 0.
int LayerOf(std::string_view name) {
  int layer = 0;
  if (name.starts_with("blk.")) std::from_chars(name.data() + 4, name.data() + name.size(), layer);
  return layer;
}

// Any GGUF file can be converted, so a setting that is missing or malformed counts as 0.
Place PlaceOfModel(const gguf::Metadata& metadata) {
  const std::string_view architecture = metadata.String("general.architecture").value_or("");
  const auto count = [&](std::string_view setting) {
    const std::string key = fmt::format("{}.{}", architecture, setting);
    const auto by_layer = metadata.Integers(key);
    const int64_t value =
        by_layer.ok() && !by_layer->empty() ? by_layer->front() : metadata.Integer(key).value_or(0);
    return std::clamp<int64_t>(value, 0, INT32_MAX);
  };
  const int64_t kv_heads = count("attention.head_count_kv");
  Place place = {.layers = count("block_count"),
                 .heads_per_kv_head = kv_heads > 0 ? count("attention.head_count") / kv_heads : 1,
                 .experts = count("expert_count")};
  place.is_70b = place.layers == 80 && (architecture == "qwen2" ||
                                        (architecture == "llama" && place.heads_per_kv_head > 1));
  return place;
}

bool Covers(const Rule& rule, const Mix& mix) {
  const std::vector<std::string> words = absl::StrSplit(std::string(rule.mixes), ' ');
  return std::ranges::any_of(words, [&](const std::string& word) {
    return mix.name.find(word) != std::string_view::npos;
  });
}

TensorType WantedType(const Mix& mix, Role role, const Place& place) {
  if (role == kExact) return kF32;
  for (const Rule& rule : kRules) {
    if (rule.role == role && Covers(rule, mix) && rule.holds(place)) return rule.type;
  }
  return mix.usual;
}

TensorType FittingType(TensorType wanted, int64_t columns) {
  if (columns % Describe(wanted).block_size == 0) return wanted;
  for (const auto& [from, to] : kFallbacks) {
    if (from == wanted) return FittingType(to, columns);
  }
  return kF16;
}

// Quantizing it again would add error and save nothing. Other mixes name one type, and give that.
bool StaysAsItIs(const Mix& mix, const gguf::TensorInfo& tensor, TensorType type) {
  return Describe(mix.usual).block_size == kKBlockSize && Describe(type).block_size > 1 &&
         RowBytes(type, tensor.columns()) >= RowBytes(tensor.type, tensor.columns());
}

}  // namespace

absl::StatusOr<Mix> ParseMix(std::string_view name) {
  const std::string upper = absl::AsciiStrToUpper(std::string{name});
  for (const Mix& mix : kMixes) {
    if (upper == mix.name || (!upper.empty() && upper == mix.alias)) return mix;
  }
  return InvalidArgument("Weft cannot write {}; the types are {}", name, MixNames());
}

std::string MixNames() {
  return absl::StrJoin(kMixes, ", ",
                       [](std::string* out, const Mix& mix) { out->append(mix.name); });
}

std::vector<const gguf::TensorInfo*> ApplyMix(const Mix& mix, const gguf::Metadata& metadata,
                                              std::span<gguf::TensorInfo> tensors) {
  const bool tied = std::ranges::count(tensors, "output.weight", &gguf::TensorInfo::name) == 0;
  std::vector<int> value_layers;
  for (const gguf::TensorInfo& tensor : tensors) {
    if (RoleOf(tensor, tied) == kValue) value_layers.push_back(LayerOf(tensor.name));
  }
  std::ranges::sort(value_layers);

  const Place model = PlaceOfModel(metadata);
  std::vector<const gguf::TensorInfo*> ragged;
  for (gguf::TensorInfo& tensor : tensors) {
    const Role role = RoleOf(tensor, tied);
    Place place = model;
    place.layer = LayerOf(tensor.name);
    if (role == kValue) {
      place.layer = std::ranges::lower_bound(value_layers, place.layer) - value_layers.begin();
      place.layers = std::ssize(value_layers);
    }
    const TensorType wanted = WantedType(mix, role, place);
    const TensorType type = FittingType(wanted, tensor.columns());
    if (StaysAsItIs(mix, tensor, type)) continue;
    tensor.type = type;
    if (type != wanted) ragged.push_back(&tensor);
  }
  return ragged;
}

}  // namespace weft
