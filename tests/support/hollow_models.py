"""Headers of huge models, each with a hole for its weights and no tokenizer."""

import os

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from tests.support.tiny_model import add_settings


def type_of(name, shape):
    if len(shape) == 1 or "ffn_gate_inp" in name:
        return Type.F32
    return Type.Q4_K if shape[-1] % 256 == 0 else Type.Q5_0


def bytes_of(name, shape):
    return int(np.prod(gguf.quant_shape_to_byte_shape(shape, type_of(name, shape))))


def write_hollow(path, architecture, settings, shapes):
    writer = gguf.GGUFWriter(path, architecture)
    add_settings(writer, settings)
    total = 0
    for name, shape in shapes.items():
        writer.add_tensor_info(name, shape, np.float32, bytes_of(name, shape), type_of(name, shape))
        total += writer.ggml_pad(bytes_of(name, shape), writer.data_alignment)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, writer.ggml_pad(path.stat().st_size, writer.data_alignment) + total)
    return path


def write_hollow_qwen3_235b(path):
    """Qwen3-235B-A22B's shapes in Q4_K, which are 130 GB."""
    layers, width, inner, experts, vocabulary = 94, 4096, 1536, 128, 151936
    heads, kv_heads, head_size = 64, 4, 128
    settings = {
        "block_count": layers,
        "context_length": 40960,
        "embedding_length": width,
        "feed_forward_length": 8 * inner,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "expert_count": experts,
        "expert_used_count": 8,
        "expert_feed_forward_length": inner,
    }
    layer = {
        "attn_norm": (width,),
        "attn_q": (heads * head_size, width),
        "attn_k": (kv_heads * head_size, width),
        "attn_v": (kv_heads * head_size, width),
        "attn_q_norm": (head_size,),
        "attn_k_norm": (head_size,),
        "attn_output": (width, heads * head_size),
        "ffn_norm": (width,),
        "ffn_gate_inp": (experts, width),
        "ffn_gate_exps": (experts, inner, width),
        "ffn_up_exps": (experts, inner, width),
        "ffn_down_exps": (experts, width, inner),
    }
    shapes = dict.fromkeys(["token_embd", "output"], (vocabulary, width)) | {
        "output_norm": (width,)
    }
    shapes |= {f"blk.{i}.{role}": shape for i in range(layers) for role, shape in layer.items()}
    return write_hollow(path, "qwen3moe", settings, {f"{n}.weight": s for n, s in shapes.items()})


def deepseek_v3():
    """Its settings, and its tensors' shapes."""
    layers, width, heads, vocabulary = 61, 7168, 128, 129280
    dense, inner, experts = 18432, 2048, 256
    settings = {
        "block_count": layers,
        "context_length": 163840,
        "embedding_length": width,
        "feed_forward_length": dense,
        "leading_dense_block_count": 3,
        "attention.head_count": heads,
        "attention.head_count_kv": 1,
        "attention.q_lora_rank": 1536,
        "attention.kv_lora_rank": 512,
        "attention.key_length": 576,
        "attention.value_length": 512,
        "attention.key_length_mla": 192,
        "attention.value_length_mla": 128,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.dimension_count": 64,
        "expert_count": experts,
        "expert_used_count": 8,
        "expert_shared_count": 1,
        "expert_group_count": 8,
        "expert_group_used_count": 4,
        "expert_gating_func": 2,
        "expert_feed_forward_length": inner,
    }
    attention = {
        "attn_norm": (width,),
        "attn_q_a": (1536, width),
        "attn_q_a_norm": (1536,),
        "attn_q_b": (heads * 192, 1536),
        "attn_kv_a_mqa": (576, width),
        "attn_kv_a_norm": (512,),
        "attn_k_b": (heads, 512, 128),
        "attn_v_b": (heads, 128, 512),
        "attn_output": (width, heads * 128),
        "ffn_norm": (width,),
    }

    def gated(suffix, rows, *stack):
        inward = {f"ffn_{role}{suffix}": (*stack, rows, width) for role in ("gate", "up")}
        return inward | {f"ffn_down{suffix}": (*stack, width, rows)}

    mixture = gated("_exps", inner, experts) | gated("_shexp", inner)
    mixture["ffn_gate_inp"] = (experts, width)
    shapes = dict.fromkeys(["token_embd.weight", "output.weight"], (vocabulary, width))
    shapes["output_norm.weight"] = (width,)
    for i in range(layers):
        layer = attention | (gated("", dense) if i < 3 else mixture)
        shapes |= {f"blk.{i}.{role}.weight": shape for role, shape in layer.items()}
    shapes |= {f"blk.{i}.exp_probs_b.bias": (experts,) for i in range(3, layers)}
    return settings, shapes
