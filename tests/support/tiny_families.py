"""Tiny seeded models of the families that need more than Llama's blocks."""

import itertools

import numpy as np
from gguf import GGMLQuantizationType as Type

from tests.support.tiny_model import TinyModel, random_matrix

# No multiple of a page, and more than one.
WINDOW = 100
YARN = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4.0,
    "rope.scaling.original_context_length": 128,
}


class Variation:
    """Starts from Llama's tensors, and changes those in which a family differs."""

    def __init__(self, architecture, settings, options):
        self.model = TinyModel(**options)
        self.model.architecture = architecture
        self.model.settings = settings | self.model.settings
        self.random = np.random.default_rng(self.model.seed + 1)
        self.kinds = itertools.cycle(Type[name] for name in self.model.types)
        self.blocks = [f"blk.{i}" for i in range(self.model.layers)]

    def matrix(self, name, rows, columns=None, gain=1, stack=0):
        columns = columns or self.model.width
        kind = next(self.kinds)
        data = random_matrix(self.random, kind, rows * (stack or 1), columns, gain / columns**0.5)
        self.model.tensors[f"{name}.weight"] = (
            data.reshape(stack, rows, -1) if stack else data,
            kind,
        )

    def floats(self, name, shape, mean=1, deviation=0.2):
        self.model.set(name, self.random.normal(mean, deviation, shape))

    def drop(self, block, *stems):
        for name in list(self.model.tensors):
            if name.startswith(tuple(f"{block}.{stem}" for stem in stems)):
                del self.model.tensors[name]

    def norm_heads(self, block):
        self.floats(f"{block}.attn_q_norm.weight", self.model.head_size, 2)
        self.floats(f"{block}.attn_k_norm.weight", self.model.head_size)

    def rename_second_norms(self):
        for block in self.blocks:
            norm = self.model.tensors.pop(f"{block}.ffn_norm.weight")
            self.model.tensors[f"{block}.post_attention_norm.weight"] = norm

    def route_by_merit(self, biased):
        """With a dense first layer."""
        model = self.model
        self.drop("blk.0", "ffn_gate", "ffn_up", "ffn_down")
        self.matrix("blk.0.ffn_gate", model.inner)
        self.matrix("blk.0.ffn_up", model.inner)
        self.matrix("blk.0.ffn_down", model.width, model.inner)
        shared = model.shared_inner // model.inner
        settings = {"leading_dense_block_count": 1, "expert_shared_count": shared}
        model.settings = settings | model.settings
        for block in self.blocks[1:] if biased else []:
            self.floats(f"{block}.exp_probs_b.bias", model.experts, 0)

    def add_spare_block(self):
        """A copy of the last, as the block that predicts a second token."""
        model, spare = self.model, f"blk.{self.model.layers}"
        for name, tensor in list(model.tensors.items()):
            if name.startswith(f"{self.blocks[-1]}."):
                model.tensors[name.replace(self.blocks[-1], spare)] = tensor
        self.matrix(f"{spare}.nextn.eh_proj", model.width, 2 * model.width)
        for role in ("enorm", "hnorm"):
            self.floats(f"{spare}.nextn.{role}.weight", model.width)
        model.settings |= {"block_count": model.layers + 1, "nextn_predict_layers": 1}


def gemma(architecture, settings, options):
    settings = {"attention.sliding_window": WINDOW} | settings
    family = Variation(architecture, settings, {"tied": True} | options)
    family.matrix("token_embd", len(family.model.tokens))
    for block, role in itertools.product(family.blocks, ("attention", "ffw")):
        family.floats(f"{block}.post_{role}_norm.weight", family.model.width)
    return family


def gemma2(**options):
    caps = {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 2.0}
    return gemma("gemma2", caps, options).model


def gemma3(**options):
    rope = {"rope.freq_base": 1e6, "rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
    family = gemma("gemma3", rope, {"layers": 7} | options)
    for block in family.blocks:
        family.norm_heads(block)
    return family.model


def phi3(**options):
    """Like Phi-4-mini, it turns only a part of each head."""
    settings = {"rope.scaling.original_context_length": 256, "rope.scaling.attn_factor": 1.19}
    family = Variation("phi3", settings, options)
    model = family.model
    model.settings["rope.dimension_count"] = rotated = model.head_size * 3 // 4
    model.set("rope_factors_long.weight", np.geomspace(1.1, 40, rotated // 2))
    model.set("rope_factors_short.weight", np.geomspace(1, 2, rotated // 2))
    for block in family.blocks:
        family.drop(block, "attn_q", "attn_k", "attn_v", "ffn_gate")
        rows = (model.heads + 2 * model.kv_heads) * model.head_size
        family.matrix(f"{block}.attn_qkv", rows, gain=1.4)
        family.matrix(f"{block}.ffn_up", 2 * model.inner)
    return model


def glm4moe(head_norms=True, joined=False, **options):
    settings = {"expert_weights_scale": 2.5, "expert_weights_norm": True}
    options = {"layers": 3, "experts": 8, "shared_inner": 128} | options
    family = Variation("glm4moe", settings, options)
    model = family.model
    model.settings["rope.dimension_count"] = model.head_size // 2
    for block in family.blocks:
        for role, heads in (("q", model.heads), ("k", model.kv_heads), ("v", model.kv_heads)):
            family.floats(f"{block}.attn_{role}.bias", heads * model.head_size, 0)
        if joined:
            rows = (model.heads + 2 * model.kv_heads) * model.head_size
            family.drop(block, "attn_q", "attn_k", "attn_v")
            family.matrix(f"{block}.attn_qkv", rows)
            family.floats(f"{block}.attn_qkv.bias", rows, 0)
        if head_norms:
            family.norm_heads(block)
    family.rename_second_norms()
    family.route_by_merit(biased=True)
    family.add_spare_block()
    return model


def gpt_oss(**options):
    """Its gates' biases reach the limits of its activation."""
    settings = {"attention.sliding_window": WINDOW, **YARN}
    family = Variation("gpt-oss", settings, {"layers": 3, "experts": 8} | options)
    model = family.model
    for block in family.blocks:
        for role, heads in (("q", model.heads), ("k", model.kv_heads), ("v", model.kv_heads)):
            family.floats(f"{block}.attn_{role}.bias", heads * model.head_size, 0)
        family.floats(f"{block}.attn_output.bias", model.width, 0)
        family.floats(f"{block}.attn_sinks.weight", model.heads, 5, 2)
        family.floats(f"{block}.ffn_gate_inp.bias", model.experts, 0)
        for role in ("gate", "up"):
            family.floats(f"{block}.ffn_{role}_exps.bias", (model.experts, model.inner), 0, 4)
        family.matrix(f"{block}.ffn_down_exps", model.width, model.inner, 0.1, model.experts)
        family.floats(f"{block}.ffn_down_exps.bias", (model.experts, model.width), 0)
    family.rename_second_norms()
    return model


def deepseek2(version=3, rank=64, rotated=16, **options):
    """Version 2 is as V2-Lite's first files were: with one attn_kv_b, and queries of full rank."""
    unrotated, value, query_rank = 32, 48, 64
    settings = YARN | {"attention.kv_lora_rank": rank, "rope.dimension_count": rotated}
    if version == 2:
        sizes = {"key_length": unrotated + rotated, "value_length": value, "q_lora_rank": 0}
        settings |= {"rope.scaling.yarn_log_multiplier": 0.0707}
    else:
        sizes = {"key_length": rank + rotated, "value_length": rank, "q_lora_rank": query_rank}
        sizes |= {"key_length_mla": unrotated + rotated, "value_length_mla": value}
        settings |= {"rope.scaling.yarn_log_multiplier": 0.1, "expert_gating_func": 2}
        settings |= {"expert_weights_scale": 2.5, "expert_weights_norm": True}
        settings |= {"expert_group_count": 4, "expert_group_used_count": 2}
    settings |= {f"attention.{key}": size for key, size in sizes.items()}
    options = {"layers": 3, "experts": 12, "shared_inner": 256} | options
    family = Variation("deepseek2", settings, options)
    model, heads = family.model, family.model.heads
    model.kv_heads = heads if version == 2 else 1
    for block in family.blocks:
        family.drop(block, "attn_q", "attn_k", "attn_v")
        family.matrix(f"{block}.attn_kv_a_mqa", rank + rotated)
        family.floats(f"{block}.attn_kv_a_norm.weight", rank)
        family.matrix(f"{block}.attn_output", model.width, heads * value)
        if version == 2:
            family.matrix(f"{block}.attn_q", heads * (unrotated + rotated), gain=2)
            family.matrix(f"{block}.attn_kv_b", heads * (unrotated + value), rank)
            continue
        family.matrix(f"{block}.attn_q_a", query_rank)
        family.floats(f"{block}.attn_q_a_norm.weight", query_rank)
        family.matrix(f"{block}.attn_q_b", heads * (unrotated + rotated), query_rank, gain=2)
        family.matrix(f"{block}.attn_k_b", rank, unrotated, (unrotated / rank) ** 0.5, heads)
        family.matrix(f"{block}.attn_v_b", value, rank, stack=heads)
    family.route_by_merit(biased=version == 3)
    return model


def hybrid(architecture, joined=(), **options):
    """`joined` names tensors that some files have in place of their parts."""
    key_heads, value_heads, size, taps = 2, 6, 32, 4
    sizes = {"group_count": key_heads, "time_step_rank": value_heads, "state_size": size}
    sizes |= {"conv_kernel": taps, "inner_size": value_heads * size}
    settings = {f"ssm.{key}": value for key, value in sizes.items()}
    mixture = {} if architecture == "qwen35" else {"architecture": "qwen2moe"}
    options = {"layers": 5, "head_size": 32} | mixture | options
    family = Variation(architecture, settings | {"full_attention_interval": 3}, options)
    model = family.model
    model.settings["rope.dimension_count"] = model.head_size // 2
    if architecture != "qwen3next":
        pairs = model.head_size // 4
        model.settings["rope.dimension_sections"] = [(pairs + i) // 3 for i in (2, 1, 0)] + [0]
    channels, values = (2 * key_heads + value_heads) * size, value_heads * size
    inputs = {"attn_qkv": channels, "attn_gate": values}
    inputs = {name: channels + values for name in {"ssm_in", "attn_qkv_gate"} & {*joined}} or inputs
    rates = {"ssm_beta": value_heads, "ssm_alpha": value_heads}
    rates = {name: 2 * value_heads for name in {"ssm_ba", "ssm_beta_alpha"} & {*joined}} or rates
    for layer, block in enumerate(family.blocks):
        family.drop(block, "attn_q.bias", "attn_k.bias", "attn_v.bias")
        if "ffn_gate_up_exps" in joined:
            family.drop(block, "ffn_gate_exps", "ffn_up_exps")
            family.matrix(f"{block}.ffn_gate_up_exps", 2 * model.inner, stack=model.experts)
        if layer % 3 == 2:
            family.matrix(f"{block}.attn_q", 2 * model.heads * model.head_size)
            family.norm_heads(block)
            continue
        family.drop(block, "attn_q", "attn_k", "attn_v", "attn_output")
        for name, rows in (inputs | rates).items():
            family.matrix(f"{block}.{name}", rows)
        family.matrix(f"{block}.ssm_out", model.width, values)
        family.floats(f"{block}.ssm_conv1d.weight", (channels, taps), 0, 0.5)
        family.floats(f"{block}.ssm_dt.bias", value_heads, 0, 1)
        family.floats(f"{block}.ssm_norm.weight", size)
        # Some heads forget within a few tokens, and others remember hundreds.
        model.set(f"{block}.ssm_a", -np.geomspace(0.002, 1, value_heads))
    family.rename_second_norms()
    return model


FAMILIES = {
    "gemma2": gemma2,
    "gemma3": gemma3,
    "phi3": phi3,
    "glm4moe": glm4moe,
    "gpt-oss": gpt_oss,
    "deepseek2": deepseek2,
    "qwen3next": lambda **options: hybrid("qwen3next", ["ssm_ba"], **options),
    "qwen35": lambda **options: hybrid("qwen35", **options),
    "qwen35moe": lambda **options: hybrid("qwen35moe", **options),
}
