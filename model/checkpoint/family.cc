#include "model/checkpoint/family.h"

#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "base/status.h"

namespace weft::checkpoint {
namespace {

using enum Extent;
using enum Module::Bias;
using enum Family::Window;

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

constexpr Family kFamilies[] = {
    {"llama", "LlamaForCausalLM", "llama", kLlamaAttention, kGatedWithBiases, kNever},
    {"mistral", "MistralForCausalLM", "llama", kLlamaAttention, kGated, kUnlessNull},
    {"qwen2", "Qwen2ForCausalLM", "qwen2", kQwen2Attention, kGated, kIfEnabled},
    {"qwen3", "Qwen3ForCausalLM", "qwen3", kQwen3Attention, kGated, kIfEnabled},
};

}  // namespace

absl::StatusOr<const Family*> FindFamily(const Json& config) {
  WEFT_ASSIGN_OR_RETURN(const std::string_view model_type, config["model_type"].String());
  WEFT_ASSIGN_OR_RETURN(const std::vector<Json> classes, config["architectures"].Elements());
  std::string known;
  for (const Family& family : kFamilies) {
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.model_type);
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
  return config["model_type"].Unsupported("Weft imports " + known);
}

}  // namespace weft::checkpoint
