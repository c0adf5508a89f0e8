#include "model/checkpoint/family.h"

#include <array>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"

namespace weft::checkpoint {
namespace {

using enum Extent;
using enum Module::Bias;
using enum Module::Part;
using enum Family::Window;
using enum Family::Renormalization;

constexpr Module kLlamaAttention[] = {
    {"input_layernorm", "attn_norm", kWidth, kOne},
    {"self_attn.q_proj", "attn_q", kQueries, kWidth, kOptional, /*interleave=*/true},
    {"self_attn.k_proj", "attn_k", kKeys, kWidth, kOptional, /*interleave=*/true},
    {"self_attn.v_proj", "attn_v", kKeys, kWidth, kOptional},
    {"self_attn.o_proj", "attn_output", kWidth, kQueries, kOptional},
};

constexpr Module kQwen2Attention[] = {
    {"input_layernorm", "attn_norm", kWidth, kOne},
    {"self_attn.q_proj", "attn_q", kQueries, kWidth, kRequired},
    {"self_attn.k_proj", "attn_k", kKeys, kWidth, kRequired},
    {"self_attn.v_proj", "attn_v", kKeys, kWidth, kRequired},
    {"self_attn.o_proj", "attn_output", kWidth, kQueries},
};

constexpr Module kQwen3Attention[] = {
    {"input_layernorm", "attn_norm", kWidth, kOne},
    {"self_attn.q_proj", "attn_q", kQueries, kWidth},
    {"self_attn.k_proj", "attn_k", kKeys, kWidth},
    {"self_attn.v_proj", "attn_v", kKeys, kWidth},
    {"self_attn.q_norm", "attn_q_norm", kHead, kOne},
    {"self_attn.k_norm", "attn_k_norm", kHead, kOne},
    {"self_attn.o_proj", "attn_output", kWidth, kQueries},
};

constexpr Module kQwen2MoeAttention[] = {
    {"input_layernorm", "attn_norm", kWidth, kOne},
    {"self_attn.q_proj", "attn_q", kQueries, kWidth, kOptional},
    {"self_attn.k_proj", "attn_k", kKeys, kWidth, kOptional},
    {"self_attn.v_proj", "attn_v", kKeys, kWidth, kOptional},
    {"self_attn.o_proj", "attn_output", kWidth, kQueries},
};

constexpr Module kOlmoeAttention[] = {
    {"input_layernorm", "attn_norm", kWidth, kOne},
    {"self_attn.q_proj", "attn_q", kQueries, kWidth},
    {"self_attn.k_proj", "attn_k", kKeys, kWidth},
    {"self_attn.v_proj", "attn_v", kKeys, kWidth},
    {"self_attn.q_norm", "attn_q_norm", kQueries, kOne},
    {"self_attn.k_norm", "attn_k_norm", kKeys, kOne},
    {"self_attn.o_proj", "attn_output", kWidth, kQueries},
};

constexpr Module kGated[] = {
    {"post_attention_layernorm", "ffn_norm", kWidth, kOne},
    {"mlp.gate_proj", "ffn_gate", kInner, kWidth},
    {"mlp.up_proj", "ffn_up", kInner, kWidth},
    {"mlp.down_proj", "ffn_down", kWidth, kInner},
};

constexpr Module kGatedWithBiases[] = {
    {"post_attention_layernorm", "ffn_norm", kWidth, kOne},
    {"mlp.gate_proj", "ffn_gate", kInner, kWidth, kOptional},
    {"mlp.up_proj", "ffn_up", kInner, kWidth, kOptional},
    {"mlp.down_proj", "ffn_down", kWidth, kInner, kOptional},
};

constexpr Module kNormAlone[] = {{"post_attention_layernorm", "ffn_norm", kWidth, kOne}};

constexpr Module kQwen2Shared[] = {
    {"post_attention_layernorm", "ffn_norm", kWidth, kOne},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp", kOne, kWidth},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp", kSharedInner, kWidth},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp", kSharedInner, kWidth},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp", kWidth, kSharedInner},
};

constexpr Module Half(Module::Part part, Module module) {
  module.part = part;
  return module;
}

constexpr Module kGraniteShared[] = {
    {"post_attention_layernorm", "ffn_norm", kWidth, kOne},
    Half(kFirstHalf, {"shared_mlp.input_linear", "ffn_gate_shexp", kSharedInner, kWidth}),
    Half(kSecondHalf, {"shared_mlp.input_linear", "ffn_up_shexp", kSharedInner, kWidth}),
    {"shared_mlp.output_linear", "ffn_down_shexp", kWidth, kSharedInner},
};

// A gate and an up matrix of the same name are the halves of one.
constexpr std::array<Module, 4> Routed(std::string_view router, std::string_view gate,
                                       std::string_view up, std::string_view down) {
  std::array<Module, 4> modules = {{{router, "ffn_gate_inp", kExperts, kWidth},
                                    {gate, "ffn_gate_exps", kExpertInner, kWidth},
                                    {up, "ffn_up_exps", kExpertInner, kWidth},
                                    {down, "ffn_down_exps", kWidth, kExpertInner}}};
  modules[1].stack = modules[2].stack = modules[3].stack = true;
  if (gate == up) {
    modules[1].part = kFirstHalf;
    modules[2].part = kSecondHalf;
  }
  return modules;
}

constexpr auto kSeparate = Routed("mlp.gate", "mlp.experts.*.gate_proj", "mlp.experts.*.up_proj",
                                  "mlp.experts.*.down_proj");
constexpr auto kFused = Routed("mlp.gate", "mlp.experts.gate_up_proj", "mlp.experts.gate_up_proj",
                               "mlp.experts.down_proj");
constexpr auto kMixtralExperts =
    Routed("block_sparse_moe.gate", "block_sparse_moe.experts.*.w1",
           "block_sparse_moe.experts.*.w3", "block_sparse_moe.experts.*.w2");
constexpr auto kGraniteExperts =
    Routed("block_sparse_moe.router.layer", "block_sparse_moe.input_linear",
           "block_sparse_moe.input_linear", "block_sparse_moe.output_linear");
constexpr auto kGraniteFused =
    Routed("block_sparse_moe.router", "block_sparse_moe.experts.gate_up_proj",
           "block_sparse_moe.experts.gate_up_proj", "block_sparse_moe.experts.down_proj");

constexpr Family kFamilies[] = {
    {"llama", "LlamaForCausalLM", "llama", kLlamaAttention, kGatedWithBiases, kNever},
    {"mistral", "MistralForCausalLM", "llama", kLlamaAttention, kGated, kUnlessNull},
    {"qwen2", "Qwen2ForCausalLM", "qwen2", kQwen2Attention, kGated, kIfEnabled},
    {"qwen3", "Qwen3ForCausalLM", "qwen3", kQwen3Attention, kGated, kIfEnabled},
    {.model_type = "granite",
     .class_name = "GraniteForCausalLM",
     .architecture = "granite",
     .attention = kLlamaAttention,
     .feed_forward = kGatedWithBiases,
     .has_multipliers = true},
    {.model_type = "granitemoe",
     .class_name = "GraniteMoeForCausalLM",
     .architecture = "granitemoe",
     .attention = kLlamaAttention,
     .feed_forward = kNormAlone,
     .experts = kGraniteExperts,
     .fused_experts = kGraniteFused,
     .has_multipliers = true},
    {.model_type = "granitemoeshared",
     .class_name = "GraniteMoeSharedForCausalLM",
     .architecture = "granitemoe",
     .attention = kLlamaAttention,
     .feed_forward = kGraniteShared,
     .experts = kGraniteExperts,
     .fused_experts = kGraniteFused,
     .shared_inner_key = "shared_intermediate_size",
     .has_multipliers = true},
    {.model_type = "mixtral",
     .class_name = "MixtralForCausalLM",
     .architecture = "llama",
     .attention = kLlamaAttention,
     .feed_forward = kNormAlone,
     .window = kIfSet,
     .experts = kMixtralExperts,
     .fused_experts = kFused,
     .default_norm_epsilon = 1e-5,
     .default_rope_base = 1e6},
    {.model_type = "olmoe",
     .class_name = "OlmoeForCausalLM",
     .architecture = "olmoe",
     .attention = kOlmoeAttention,
     .feed_forward = kNormAlone,
     .experts = kSeparate,
     .fused_experts = kFused,
     .renormalization = kUsuallyNot,
     .always_has_output = true,
     .default_norm_epsilon = 1e-5},
    {.model_type = "qwen2_moe",
     .class_name = "Qwen2MoeForCausalLM",
     .architecture = "qwen2moe",
     .attention = kQwen2MoeAttention,
     .feed_forward = kQwen2Shared,
     .window = kIfEnabledAtAll,
     .experts = kSeparate,
     .fused_experts = kFused,
     .expert_inner_key = "moe_intermediate_size",
     .shared_inner_key = "shared_expert_intermediate_size",
     .renormalization = kUsuallyNot,
     .always_has_output = true},
    {.model_type = "qwen3_moe",
     .class_name = "Qwen3MoeForCausalLM",
     .architecture = "qwen3moe",
     .attention = kQwen3Attention,
     .feed_forward = kNormAlone,
     .window = kIfEnabledAtAll,
     .experts = kSeparate,
     .fused_experts = kFused,
     .expert_inner_key = "moe_intermediate_size",
     .renormalization = kUsually},
};

}  // namespace

std::string Family::Key(std::string_view name) const {
  return fmt::format("{}.{}", architecture, name);
}

absl::StatusOr<const Family*> FindFamily(const Json& config) {
  WEFT_ASSIGN_OR_RETURN(const std::string_view model_type, config["model_type"].String());
  WEFT_ASSIGN_OR_RETURN(const std::vector<Json> classes, config["architectures"].Elements());
  for (const Family& family : kFamilies) {
    if (family.model_type != model_type) continue;
    for (const Json& name : classes) {
      WEFT_ASSIGN_OR_RETURN(const std::string_view text, name.String());
      // Early checkpoints spell it LLaMA.
      if (!absl::EqualsIgnoreCase(std::string(text), std::string(family.class_name))) {
        return name.Unsupported(fmt::format("Weft imports {}", family.class_name));
      }
    }
    return &family;
  }
  const std::string known = absl::StrJoin(
      kFamilies, ", ", [](std::string* out, const Family& one) { out->append(one.model_type); });
  return config["model_type"].Unsupported(fmt::format(
      "Weft imports {}. It runs more families, such as Gemma, Phi, gpt-oss and DeepSeek, from GGUF "
      "files: name one, or a repository of them",
      known));
}

}  // namespace weft::checkpoint
