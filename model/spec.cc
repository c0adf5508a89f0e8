#include "model/spec.h"

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "model/arch/families.h"
#include "model/arch/spec_reader.h"
#include "model/gguf/model_file.h"

namespace weft {
namespace {

struct Family {
  std::string_view architecture;
  ModelSpec (*describe)(SpecReader&);
};

constexpr Family kFamilies[] = {
    {"deepseek2", DescribeDeepSeek2}, {"gemma2", DescribeGemma2},
    {"gemma3", DescribeGemma3},       {"glm4moe", DescribeGlm4Moe},
    {"gpt-oss", DescribeGptOss},      {"granite", DescribeGranite},
    {"granitemoe", DescribeGranite},  {"llama", DescribeLlama},
    {"olmoe", DescribeOlmoe},         {"phi3", DescribePhi3},
    {"qwen2", DescribeQwen2},         {"qwen2moe", DescribeQwen2Moe},
    {"qwen3", DescribeQwen3},         {"qwen35", DescribeQwen35},
    {"qwen35moe", DescribeQwen35Moe}, {"qwen3moe", DescribeQwen3Moe},
    {"qwen3next", DescribeQwen3Next},
};

absl::StatusOr<const Family*> FindFamily(std::string_view architecture) {
  for (const Family& family : kFamilies) {
    if (family.architecture == architecture) return &family;
  }
  const std::string known = absl::StrJoin(
      kFamilies, ", ", [](std::string* out, const Family& one) { out->append(one.architecture); });
  return Unimplemented("architecture \"{}\" is not supported (Weft has {})", architecture, known);
}

absl::StatusOr<ModelSpec> Read(const gguf::ModelFile& file, const RopeOverride& rope) {
  WEFT_ASSIGN_OR_RETURN(const std::string_view architecture,
                        file.metadata().String("general.architecture"));
  WEFT_ASSIGN_OR_RETURN(const Family* family, FindFamily(architecture));
  // Such a file has the usual tensors, but in another basis.
  if (constexpr std::string_view kRotated = "prism.hadamard.version";
      file.metadata().Has(kRotated)) {
    return Unimplemented("weights that are stored rotated ({}) are not supported", kRotated);
  }
  SpecReader reader(file, architecture, rope.context);
  ModelSpec spec = family->describe(reader);
  WEFT_RETURN_IF_ERROR(reader.Finish());
  spec.architecture = architecture;
  WEFT_RETURN_IF_ERROR(ApplyRopeOverride(rope, spec.rope));
  spec.max_context = std::max(spec.max_context, spec.rope.StretchedContext());
  return spec;
}

}  // namespace

const HeadsSpec* MixerSpec::heads() const {
  if (const auto* latent = std::get_if<LatentAttentionSpec>(&core)) return &latent->heads;
  const auto* attention = std::get_if<AttentionSpec>(&core);
  return attention != nullptr ? &attention->heads : nullptr;
}

const ExpertsSpec* ModelSpec::experts() const {
  for (const LayerSpec& layer : layers) {
    if (layer.feed_forward.experts) return &*layer.feed_forward.experts;
  }
  return nullptr;
}

const HeadsSpec* ModelSpec::heads() const {
  for (const LayerSpec& layer : layers) {
    if (layer.mixer.heads() != nullptr) return layer.mixer.heads();
  }
  return nullptr;
}

const DeltaNetSpec* ModelSpec::delta_net() const {
  for (const LayerSpec& layer : layers) {
    if (layer.mixer.delta_net() != nullptr) return layer.mixer.delta_net();
  }
  return nullptr;
}

int ModelSpec::window() const {
  int widest = 0;
  for (const LayerSpec& layer : layers) {
    if (const HeadsSpec* heads = layer.mixer.heads()) widest = std::max(widest, heads->window);
  }
  return widest;
}

void ModelSpec::SetKvType(KvType type) {
  for (LayerSpec& layer : layers) {
    if (HeadsSpec* heads = layer.mixer.heads()) heads->kv_type = type;
  }
}

absl::StatusOr<ModelSpec> ReadModelSpec(const gguf::ModelFile& file, const RopeOverride& rope) {
  absl::StatusOr<ModelSpec> spec = Read(file, rope);
  if (!spec.ok()) return Annotate(spec.status(), file.path());
  return spec;
}

}  // namespace weft
